import subprocess
import sys
import tracemalloc
from argparse import Namespace

import joblib
import numpy as np
import pytest
from PIL import Image

import skufldl
from skufldl.__main__ import _load_patches, main


@pytest.fixture
def picture(tmp_path, photos):
    path = tmp_path / "café photo.PNG"
    Image.fromarray((255 * photos[2][100:160, 200:260]).astype("u1")).save(path)
    return str(path)


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(list(map(str, arguments)))
    assert exit_info.value.code == 2
    (line,) = capsys.readouterr().err.splitlines()
    return line


def test_no_arguments_trains_all_three(tmp_path):
    run = subprocess.run(
        [sys.executable, "-m", "skufldl"], cwd=tmp_path, capture_output=True
    )
    assert run.returncode == 0
    assert run.stdout.count(b"objective") == 3
    assert b"warning" not in run.stderr.lower()
    files = list((tmp_path / "skufldl-output").iterdir())
    assert sorted(file.suffix for file in files) == [".joblib"] * 3 + [".png"] * 7


def test_options_reach_the_model_and_results_are_kept(picture, tmp_path, capsys):
    arguments = [
        picture,
        "--model=coder",
        "--patch-size=4",
        "--n-components=9",
        f"--out={tmp_path}",
    ]
    main([*arguments, "--seed=3"])
    saved = tmp_path / "coder.joblib"
    assert joblib.load(saved).components_.shape == (9, 16)
    capsys.readouterr()
    assert "--overwrite" in refusal(capsys, *arguments)
    assert joblib.load(saved).random_state == 3
    main([*arguments, "--overwrite"])
    assert joblib.load(saved).random_state == 0


def test_failed_write_leaves_no_files(picture, tmp_path, monkeypatch):
    def fill_the_disk(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", fill_the_disk)
    with pytest.raises(SystemExit):
        main(
            [picture, "--model=coder", "--n-components=4", f"--out={tmp_path / 'out'}"]
        )
    assert not list((tmp_path / "out").iterdir())


def test_bad_input_gets_one_line(picture, tmp_path, capsys):
    out, broken = f"--out={tmp_path / 'out'}", tmp_path / "broken.png"
    broken.write_text("not a picture")
    assert "missing.png" in refusal(capsys, tmp_path / "missing.png", out)
    assert "broken.png" in refusal(capsys, broken, out)
    assert "smaller than a patch" in refusal(capsys, picture, "--patch-size=99", out)
    assert "--n-components" in refusal(capsys, "--n-components=0", out)
    assert "exists" in refusal(capsys, picture, f"--out={broken}")
    assert not (tmp_path / "out").exists()


def test_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"skufldl {skufldl.__version__}\n"


def test_error_names_the_file(picture, tmp_path, capsys):
    np.save(tmp_path / "holed.npy", np.full((20, 20), np.nan))
    Image.new("L", (3, 3)).save(tmp_path / "small.png")
    for name in "holed.npy", "small.png":
        assert name in refusal(capsys, picture, tmp_path / name, f"--out={tmp_path}")


def test_patches_come_evenly_from_all_images_with_one_in_memory(tmp_path):
    # Each is centred on zero, so it is not whitened, and is known by its contrast.
    sides = [500] * 19 + [1000]
    for number, side in enumerate(sides, 1):
        stripes = np.resize(np.float32([number, -number]), (side, side))
        np.save(tmp_path / f"{number:02}.npy", stripes)
    tracemalloc.start()
    patches = _load_patches(Namespace(images=[tmp_path], patch_size=2, seed=0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.7 * 4 * np.sum(np.square(sides))
    shares = np.bincount(patches.max(axis=1).astype(int))[1:] / 50_000
    assert shares == pytest.approx(np.square(sides) / np.sum(np.square(sides)), rel=0.1)
