import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from skufldl.datasets import load_images, load_photos

RAMP = np.arange(48).reshape(6, 8)
STACK = (RAMP + 50 * np.arange(6)[:, None, None]).astype("u2")


@pytest.fixture
def through_tiff(tmp_path):
    def load(pixels, color=False, **options):
        tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
        return np.array(load_images(tmp_path / "a.tif", color))

    return load


@pytest.mark.parametrize("compression", [None, "lzw", "zlib"])
@pytest.mark.parametrize(
    "dtype", ["?", "u1", ">u2", "u4", "i1", "i2", "i4", "f2", "f4", "f8"]
)
def test_same_pixels_as_npy(through_tiff, tmp_path, dtype, compression):
    for pixels, kind in (RAMP - 10, "minisblack"), (np.dstack(STACK[:3]), "rgb"):
        np.save(tmp_path / "a.npy", pixels.astype(dtype))
        if dtype != "?" or kind != "rgb":
            assert_array_equal(
                through_tiff(
                    pixels.astype(dtype),
                    True,
                    photometric=kind,
                    compression=compression,
                ),
                load_images(tmp_path / "a.npy", color=True),
            )


@pytest.mark.parametrize(("bits", "dtype"), [(4, "u1"), (12, "u2"), (16, "u2")])
def test_white_is_one_at_every_depth(through_tiff, bits, dtype):
    pixels = np.array([[0, 2**bits - 1]] * 2, dtype)
    for kind, expected in ("minisblack", [0, 1]), ("miniswhite", [1, 0]):
        image = through_tiff(pixels, bitspersample=bits, photometric=kind)[0]
        assert image[0].tolist() == expected


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (STACK, {"planarconfig": "separate", "photometric": "minisblack"}),
        (np.dstack(STACK), {"planarconfig": "contig", "photometric": "minisblack"}),
        (STACK.reshape(3, 2, 6, 8), {"imagej": True}),
        (STACK, {"imagej": True, "truncate": True}),
        (STACK.reshape(3, 2, 6, 8), {"ome": True, "photometric": "minisblack"}),
        (STACK, {"volumetric": True, "tile": (16, 16)}),
    ],
    ids=["planar", "bands", "ImageJ", "large ImageJ", "OME", "volume"],
)
def test_each_band_or_plane_is_an_image(through_tiff, pixels, options):
    assert_allclose(through_tiff(pixels, **options), STACK / 65535)


def test_planar_colour(through_tiff):
    image = through_tiff(STACK[:3], True, photometric="rgb", planarconfig="separate")
    assert_allclose(image[0], np.dstack(STACK[:3]) / 65535)


@pytest.mark.parametrize(("kind", "value"), [("unassalpha", 255), ("assocalpha", 51)])
def test_transparency_shows_white(through_tiff, kind, value):
    pixels = np.full((2, 2, 4), [value, 0, 0, 51], "u1")
    image = through_tiff(pixels, True, photometric="rgb", extrasamples=[kind])[0]
    assert_allclose(image[0, 0], [1, 0.8, 0.8])


def test_thumbnail_is_not_an_image(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(STACK[0, ::2, ::2], subfiletype=1)
        file.write(STACK[0])
    assert [image.shape for image in load_images(tmp_path)] == [(6, 8)]


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *[("1", name) for name in ("group3", "group4", "tiff_ccitt", "packbits")],
        *[("RGB", name) for name in ("jpeg", "tiff_lzw", "zstd", "lzma")],
        *[(mode, "tiff_lzw") for mode in ("P", "CMYK", "YCbCr", "LAB")],
        ("YCbCr", "jpeg"),
    ],
)
def test_compressed_file_shows_what_pillow_shows(tmp_path, mode, compression):
    picture = Image.fromarray(np.uint8(255 * load_photos(True)[0][100:132, 200:240]))
    picture.convert(mode).save(path := tmp_path / "a.tif", compression=compression)
    with Image.open(path) as saved:
        expected = np.asarray(saved.convert("RGB")) / 255
    assert_allclose(load_images(path, color=True)[0], expected, atol=0.01)
