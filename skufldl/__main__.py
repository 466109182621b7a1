"""Learn filters from photographs, and save pictures of them with the fitted models."""

import argparse
import math
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn, override

import joblib
import numpy as np
from matplotlib.figure import Figure

import skufldl
from skufldl._core.conv.windows import Windows
from skufldl.datasets import load_photos
from skufldl.datasets._files import count_pixels, list_files, read_file
from skufldl.image import whiten_images
from skufldl.plotting import plot_filters, plot_history, plot_orientation_map

_MODELS = {
    "autoencoder": skufldl.SparseAutoencoder,
    "coder": skufldl.SparseCoder,
    "topographic": skufldl.TopographicSparseCoder,
}
# Enough for clean filters, in a few seconds.
_N_PATCHES = 50_000
# The printed figures come from about this many of the patches.
_N_REPORTED = 5_000


class _Parser(argparse.ArgumentParser):
    @override
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message.splitlines()[0]}\n")


def _integer_from(minimum: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"{text} is below {minimum}")
        return int(text)

    return integer


def _make_parser() -> _Parser:
    parser = _Parser(prog="skufldl", description=__doc__)
    add = parser.add_argument
    add(
        "images",
        nargs="*",
        type=Path,
        help="picture files or folders (default: eight bundled photographs)",
    )
    add(
        "--model",
        choices=[*_MODELS, "all"],
        default="all",
        help="what to train (default: all)",
    )
    add(
        "--patch-size",
        type=_integer_from(2),
        default=8,
        metavar="PIXELS",
        help="side of a patch (default: 8)",
    )
    add(
        "--n-components",
        type=_integer_from(1),
        metavar="N",
        help="number of filters (default: each model's own)",
    )
    add("--seed", type=_integer_from(0), default=0, help="random seed (default: 0)")
    add(
        "--out",
        type=Path,
        default=Path("skufldl-output"),
        metavar="FOLDER",
        help="where to write (default: skufldl-output)",
    )
    add(
        "--overwrite",
        action="store_true",
        help="replace earlier results in that folder",
    )
    add("--version", action="version", version=f"skufldl {skufldl.__version__}")
    return parser


def _figure_writer(plot: Callable[..., Any]) -> Callable[[Any, Path], None]:
    def write(model: Any, path: Path) -> None:
        figure = Figure(figsize=(6, 5.5), layout="constrained")
        plot(model, ax=figure.subplots()).set_title(type(model).__name__)
        figure.savefig(path, dpi=150)

    return write


def _plot_patch_filters(model: Any, ax: Any) -> Any:
    side = math.isqrt(model.n_features_in_)
    return plot_filters(model, patch_shape=(side, side), ax=ax)


def _outputs(name: str) -> dict[str, Callable[[Any, Path], Any]]:
    """Return a model's file names, each with the function that writes it."""
    writers = {
        f"{name}.joblib": joblib.dump,
        f"{name}-filters.png": _figure_writer(_plot_patch_filters),
        f"{name}-history.png": _figure_writer(plot_history),
    }
    if name == "topographic":
        writers[f"{name}-orientations.png"] = _figure_writer(plot_orientation_map)
    return writers


def _check_unwritten(name: str, options: argparse.Namespace) -> None:
    for path in (options.out / file for file in _outputs(name)):
        if path.exists() and not options.overwrite:
            raise ValueError(
                f"{path} exists; choose another --out, or pass --overwrite."
            )


def _is_whitened(image: np.ndarray) -> bool:
    """Tell the likes of UFLDL's IMAGES.mat: no photograph is centred on zero."""
    return bool(image.min() < 0 and abs(image.mean()) < 0.1 * image.std())


def _named_images(paths: list[Path]) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield one image at a time, after the name that an error should give it."""
    if not paths:
        yield from (("A bundled photograph", photo) for photo in load_photos())
    files = list_files(paths)
    count_pixels(files)  # Refuses a broken or oversized file before any work.
    for path in files:
        yield from ((path, image) for image in read_file(path, color=False))


def _whitened(name: Any, image: np.ndarray, patch_size: int) -> np.ndarray:
    if min(image.shape) < patch_size:
        raise ValueError(
            f"{name} is {image.shape[0]} x {image.shape[1]}, smaller than a patch of "
            f"{patch_size} x {patch_size}; lower --patch-size."
        )
    if not np.isfinite(image).all():
        raise ValueError(f"{name} holds NaN or infinity; fill those pixels first.")
    return image if _is_whitened(image) else whiten_images([image])[0]


def _load_patches(options: argparse.Namespace) -> np.ndarray:
    """Sample evenly from all the images' patches, with one image in memory."""
    size, rng = options.patch_size, np.random.default_rng(options.seed)
    windows, n_seen, n_images = Windows((size, size), (1, 1)), 0, 0
    patches = np.empty((_N_PATCHES, size * size), np.float32)
    for name, image in _named_images(options.images):
        image, n_held = _whitened(name, image, size), min(n_seen, _N_PATCHES)
        n_own = math.prod(windows.grid(*image.shape))
        n_seen, n_images = n_seen + n_own, n_images + 1
        # The image's patches fill the free places, and take its share from the others.
        n_free = min(n_own, _N_PATCHES - n_held)
        share = rng.binomial(min(n_seen, _N_PATCHES), n_own / n_seen)
        taken = rng.choice(n_held, np.clip(share, n_free, n_own) - n_free, False)
        if len(places := np.r_[n_held : n_held + n_free, taken]):
            patches[places] = windows.extract(
                [image[None]], len(places), rng, np.float32
            )
    patches = patches[: min(n_seen, _N_PATCHES)]
    if not np.ptp(patches, axis=0).any():
        raise ValueError("All the patches are alike, so there is nothing to learn.")
    print(
        f"{len(patches):,} patches of {size} x {size} from {n_images} whitened image(s)"
    )
    return patches


def _summary(model: Any, patches: np.ndarray) -> str:
    sample = patches[:: max(1, len(patches) // _N_REPORTED)]
    terms, codes = model.objective(sample), model.transform(sample)
    if isinstance(model, skufldl.SparseAutoencoder):
        sparsity = f"mean activation {codes.mean():.3f}"
    else:
        sparsity = f"{np.count_nonzero(codes) / len(codes):.1f} non-zero per patch"
    return (
        f"  objective {terms.total:.4g} = reconstruction {terms.reconstruction:.4g} + "
        f"sparsity {terms.sparsity:.4g} + weight decay {terms.weight_decay:.4g}\n"
        f"  {codes.shape[1]} filters, {sparsity} (on {len(sample):,} patches)"
    )


def _run(options: argparse.Namespace) -> None:
    names = list(_MODELS) if options.model == "all" else [options.model]
    for name in names:
        _check_unwritten(name, options)
    patches = _load_patches(options)
    size = {"n_components": options.n_components} if options.n_components else {}
    options.out.mkdir(parents=True, exist_ok=True)
    # Files are finished in here and then moved, so none is ever seen half written.
    with tempfile.TemporaryDirectory(dir=options.out, prefix=".unfinished-") as staging:
        for name in names:
            model = _MODELS[name](**size, verbose=1, random_state=options.seed)
            if name == "autoencoder":
                model.set_params(tuned_for="patches")
            start = time.perf_counter()
            model.fit(patches).set_params(verbose=0)
            print(
                f"{name}: {model.n_iter_} iterations in "
                f"{time.perf_counter() - start:.1f} s"
            )
            print(_summary(model, patches), flush=True)
            for file, write in _outputs(name).items():
                write(model, Path(staging, file))
            _check_unwritten(name, options)  # Another run may have finished first.
            for file in _outputs(name):
                Path(staging, file).replace(options.out / file)
    print(f"Pictures and models are in {options.out}")


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"skufldl: warning: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command. Bad input ends it with one line and exit status 2."""
    parser = _make_parser()
    options = parser.parse_intermixed_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _run(options)
    except (ValueError, OSError, MemoryError) as error:
        parser.error(str(error) or type(error).__name__)
    except KeyboardInterrupt:
        parser.exit(130, "skufldl: interrupted\n")


if __name__ == "__main__":
    main()
