from pathlib import Path

import numpy as np
import pytest
import scipy.io
from imagecodecs import png_encode
from numpy.testing import assert_allclose
from PIL import Image, ImageOps
from scipy.io import savemat

from skufldl.__main__ import main
from skufldl.datasets import load_images, load_photos
from skufldl.image import whiten_images

RGB = np.uint8(255 * load_photos(color=True)[0][100:124, 200:232])
PICTURE, GREY = Image.fromarray(RGB), RGB[..., 1]


def rotated_jpeg(path):
    exif = Image.Exif()
    exif[0x0112] = 6  # Shown turned a quarter clockwise.
    PICTURE.rotate(90, expand=True).save(path, exif=exif, quality=100, subsampling=0)


@pytest.mark.parametrize(
    ("name", "save", "tolerance"),
    [
        ("plain.png", PICTURE.save, 0),
        ("Été à Paris.PNG", PICTURE.save, 0),
        ("alpha.png", PICTURE.convert("RGBA").save, 0),
        ("palette.png", PICTURE.quantize().save, 0.06),
        ("plain.tiff", PICTURE.save, 0),
        ("rotated.JPG", rotated_jpeg, 0.03),
        (
            "cmyk.jpeg",
            lambda path: PICTURE.convert("CMYK").save(path, quality=100),
            0.03,
        ),
        ("bytes.npy", lambda path: np.save(path, RGB), 0),
        (
            "floats.npy",
            lambda path: np.save(path, np.asfortranarray(RGB / 255, ">f8")),
            0,
        ),
        (
            "set.npz",
            lambda path: np.savez(path, images=RGB[None], labels=[1], one_hot=[[0, 1]]),
            0,
        ),
        (
            "colour.mat",
            lambda path: savemat(path, {"image": RGB, "n": 1, "note": "hi"}),
            0,
        ),
    ],
)
def test_colour_picture_is_the_same_in_every_format(tmp_path, name, save, tolerance):
    save(tmp_path / name)
    for color, expected in [
        (True, RGB / 255),
        (False, RGB @ [0.299, 0.587, 0.114] / 255),
    ]:
        (image,) = load_images(tmp_path, color=color)
        assert image.dtype == np.float32
        assert_allclose(image, expected, atol=tolerance + 1e-6)


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("8.png", GREY),
        ("16.png", GREY * np.uint16(257)),
        ("16.pgm", GREY * np.uint16(257)),
        ("16.tif", (GREY * np.uint16(257)).astype(">u2")),
        ("float.tif", np.float32(GREY / 255)),
    ],
)
def test_grey_picture_is_the_same_at_every_depth(tmp_path, name, pixels):
    Image.fromarray(pixels).save(tmp_path / name)
    assert_allclose(load_images(tmp_path / name)[0], GREY / 255, atol=1e-6)
    assert_allclose(
        load_images(tmp_path / name, color=True)[0][..., 2], GREY / 255, atol=1e-6
    )


def test_transparency_shows_white(tmp_path):
    Image.new("LA", (2, 2), (0, 51)).save(tmp_path / "faint.png")
    assert_allclose(load_images(tmp_path)[0], 0.8)


def test_folder_gives_its_images_in_order_without_strays(tmp_path):
    (tmp_path / "b").mkdir()
    PICTURE.save(
        tmp_path / "a.tif", save_all=True, append_images=[PICTURE.resize((5, 6))]
    )
    Image.fromarray(GREY[:9]).save(tmp_path / "b" / "grey.png")
    for stray in (".DS_Store", "._a.png", "notes.txt", "Thumbs.db"):
        (tmp_path / stray).write_text("stray")
    shapes = [image.shape for image in load_images(str(tmp_path), color=True)]
    assert shapes == [(24, 32, 3), (6, 5, 3), (9, 32, 3)]


def test_tutorial_images_lie_along_the_last_axis_and_are_not_whitened_twice(
    tmp_path, photos
):
    crops = np.stack([photo[:40, :50] for photo in photos[:5]])
    savemat(
        tmp_path / "IMAGES.mat", {"IMAGES": np.moveaxis(whiten_images(crops), 0, 2)}
    )
    np.save(tmp_path / "raw.npy", crops)
    assert_allclose(load_images(tmp_path / "IMAGES.mat"), whiten_images(crops))
    for name in ("IMAGES.mat", "raw.npy"):
        main(
            [
                str(tmp_path / name),
                "--model=coder",
                "--n-components=9",
                f"--out={tmp_path / name[:3]}",
            ]
        )
    assert (tmp_path / "IMA/coder.joblib").read_bytes() == (
        tmp_path / "raw/coder.joblib"
    ).read_bytes()


class Trap:
    def __reduce__(self):
        return pytest.exit, ("A file was unpickled.",)


def truncated(path):
    PICTURE.save(path)
    path.write_bytes(path.read_bytes()[:300])


@pytest.mark.parametrize(
    ("name", "save"),
    [
        *[
            (f"empty.{suffix}", lambda path: path.touch())
            for suffix in ("png", "npy", "npz", "mat")
        ],
        ("cut.png", truncated),
        ("objects.npy", lambda path: np.save(path, np.array([Trap()]))),
        ("objects.npz", lambda path: np.savez(path, np.array([Trap()]))),
        ("labels.npy", lambda path: np.save(path, [1, 2])),
        ("video.npy", lambda path: np.save(path, np.ones((2, 5, 5, 5)))),
    ],
)
def test_broken_file_is_named(tmp_path, name, save):
    save(tmp_path / name)
    with pytest.raises(ValueError, match=name):
        load_images([tmp_path])


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("limit", [100, 700])
def test_oversized_picture_is_named(tmp_path, monkeypatch, limit):
    PICTURE.save(tmp_path / "huge.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    with pytest.raises(ValueError, match=r"huge\.png.*exceeds"):
        load_images(tmp_path)


def test_one_hot_labels_are_not_an_image(tmp_path):
    np.savez(tmp_path / "set.npz", X=np.stack([GREY] * 5), y=np.eye(5))
    assert len(load_images(tmp_path)) == 5


def test_array_as_high_as_a_stack_is_long_is_an_image(tmp_path):
    np.savez(tmp_path / "set.npz", stack=np.ones((24, 9, 9)), one=GREY)
    assert len(load_images(tmp_path)) == 25


def test_matlab_classes_cells_and_structs(tmp_path):
    cell = np.empty((1, 2), object)
    cell[0, 0], cell[0, 1] = GREY, RGB
    savemat(
        tmp_path / "a.mat", {"cell": cell, "set": {"mask": GREY > 99, "note": "hi"}}
    )
    grey, colour, mask = load_images(tmp_path, color=True)
    assert_allclose(grey[..., 0], GREY / 255)
    assert_allclose(colour, RGB / 255)
    assert_allclose(mask[..., 0], GREY > 99)
    # MATLAB itself wrote these doubles, as bytes.
    own = Path(scipy.io.__file__).parent / "matlab/tests/data/testmatrix_7.4_GLNX86.mat"
    if own.exists():
        assert load_images(own)[0][0].tolist() == [1, 2, 3, 4, 5]


def test_16_bit_png_keeps_its_levels_and_its_transparency(tmp_path):
    pixels = np.random.default_rng(0).integers(2**16, size=(6, 8, 4), dtype="u2")
    shares = pixels / 65535
    for channels in [0, 3], [0, 1, 2, 3]:
        (tmp_path / "a.png").write_bytes(png_encode(pixels[..., channels].copy()))
        expected = shares[..., channels[:-1]] * shares[..., 3:] + 1 - shares[..., 3:]
        assert np.abs(load_images(tmp_path, color=True)[0] - expected).max() < 1e-6
    Image.fromarray(pixels[..., 0]).save(
        tmp_path / "a.png", transparency=int(pixels[0, 0, 0])
    )
    assert_allclose(load_images(tmp_path)[0][0, :2], [1, shares[0, 1, 0]], atol=1e-6)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_are_turned_as_pillow_turns_them(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    PICTURE.save(path := tmp_path / f"a.{suffix}", exif=exif, lossless=True)
    with Image.open(path) as picture:
        expected = np.asarray(ImageOps.exif_transpose(picture)) / 255
    assert_allclose(load_images(path, color=True)[0], expected, atol=1e-6)


def test_folder_drops_no_picture_without_a_word(tmp_path):
    for name in "set", "elsewhere":
        (tmp_path / name).mkdir()
    PICTURE.save(tmp_path / "set/a.jp2")
    PICTURE.save(
        tmp_path / "elsewhere/b.gif", save_all=True, append_images=[PICTURE.rotate(9)]
    )
    (tmp_path / "set/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "set")
    (tmp_path / "set/phone.HEIC").touch()
    with pytest.warns(UserWarning, match=r"Skipped 1 file.*phone\.HEIC"):
        assert len(load_images(tmp_path / "set")) == 3


def test_pictures_beyond_memory_are_refused_before_any_is_decoded(
    tmp_path, monkeypatch
):
    for number in range(40):
        truncated(tmp_path / f"{number}.png")
    monkeypatch.setattr("skufldl._core.memory.memory_limit", lambda: 100_000)
    with pytest.raises(ValueError, match=r"30,720 x 1 values.*fewer pictures"):
        load_images(tmp_path)
