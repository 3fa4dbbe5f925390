import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from mmdet_matrixnets.datasets.images import (
    count_pages,
    measure_image,
    pixels_of,
    read_image,
    read_pixels,
)
from mmdet_matrixnets.errors import InputError

RGB = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)
BGR, GREY = RGB[..., ::-1], RGB[..., 0]
DTYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32", "float64"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tiff") / "a.tif"


def upright_by_pillow(pixels, orientation):
    image = Image.fromarray(pixels)
    image.getexif()[0x0112] = orientation
    return np.array(ImageOps.exif_transpose(image))


@given(
    dtype=st.sampled_from(DTYPES),
    layout=st.sampled_from(["grey", "contig", "separate"]),
    orientation=st.integers(1, 8),
    compression=st.sampled_from([None, "lzw", "zlib", "packbits"]),
    tile=st.sampled_from([None, (16, 32)]),
    byteorder=st.sampled_from("<>"),
    bigtiff=st.booleans(),
)
def test_storage_does_not_change_the_pixels(path, dtype, layout, orientation, **options):
    scene = (GREY if layout == "grey" else RGB) // 2
    stored = np.moveaxis(scene, -1, 0) if layout == "separate" else scene
    if layout != "grey":
        options.update(photometric="rgb", planarconfig=layout)
    tifffile.imwrite(path, stored.astype(dtype), extratags=[(274, "H", 1, orientation)], **options)
    expected = upright_by_pillow(scene, orientation).astype(dtype)
    expected = expected if layout == "grey" else expected[..., ::-1]
    np.testing.assert_array_equal(read_pixels(path), expected, strict=True)
    assert measure_image(path) == expected.shape[1::-1]


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        *[("L", "raw"), ("1", "raw"), ("1", "group4"), ("P", "raw"), ("P", "tiff_lzw")],
        *[("CMYK", "raw"), ("YCbCr", "tiff_lzw")],
    ],
)
def test_greys_palettes_inks_and_faxes_are_turned_upright(path, mode, compression):
    image = Image.fromarray(RGB).convert(mode)
    for orientation in range(1, 9):
        image.save(path, compression=compression, tiffinfo={274: orientation})
        expected = upright_by_pillow(np.array(image.convert("RGB")), orientation)
        error = np.abs(read_image(path)[..., ::-1].astype(int) - expected).max()
        assert error <= 2 * (mode == "YCbCr")
        assert measure_image(path) == expected.shape[1::-1]


@pytest.mark.parametrize("compression", ["group3", "group4"])
def test_every_page_of_a_fax_is_read(path, compression):
    sheets = [GREY > 60, GREY > 120, GREY > 180]
    first, *rest = map(Image.fromarray, sheets)
    first.save(path, compression=compression, save_all=True, append_images=rest, tiffinfo={262: 0})
    found = [read_pixels(path, page) for page in range(count_pages(path))]
    np.testing.assert_array_equal(found, np.multiply(sheets, 255))


@pytest.mark.parametrize("tile", [None, (16, 32)])
def test_a_scan_may_count_from_white(path, tile):
    ink = GREY[:, :45] > 127
    tifffile.imwrite(path, ink, photometric="miniswhite", tile=tile)
    np.testing.assert_array_equal(read_pixels(path), np.where(ink, 0, 255))


@pytest.mark.parametrize("mode", ["L", "RGB", "YCbCr"])
def test_jpeg_compression_gives_what_libtiff_does(path, mode):
    Image.fromarray(RGB).convert(mode).save(path, compression="jpeg")
    with Image.open(path) as image:
        np.testing.assert_array_equal(read_image(path)[..., ::-1], image.convert("RGB"))


@pytest.mark.parametrize(
    "stored",
    [
        GREY * np.uint32(65536),
        GREY * np.int32(257),
        GREY * np.int16(16),
        GREY / np.float32(255),
        GREY.astype(float),
    ],
    ids=lambda stored: stored.dtype.name,
)
def test_every_sample_type_gives_the_same_picture(path, stored):
    tifffile.imwrite(path, stored)
    assert (read_image(path) == GREY[..., None]).all()


@pytest.mark.parametrize(
    "stored",
    [255 - GREY, (255 - GREY) * np.uint16(16), (255 - GREY) * np.uint16(257), 1 - GREY / 255],
    ids=["8", "12", "16", "float"],
)
def test_a_negative_is_shown_as_a_positive(path, stored):
    tifffile.imwrite(path, stored, photometric="miniswhite")
    assert (read_image(path) == GREY[..., None]).all()


@pytest.mark.parametrize(
    ("dtype", "marker"),
    [("uint16", 65535), ("uint16", 50000), ("int16", -500), ("float32", -3.4028234663852886e38)],
)
def test_no_data_is_black_and_leaves_the_rest_alone(path, dtype, marker):
    stored, expected = GREY.astype(dtype) * 16, GREY.copy()
    stored[:20], expected[:20] = marker, 0
    tifffile.imwrite(path, stored, extratags=[(42113, "s", 0, str(marker))])
    assert (read_image(path) == expected[..., None]).all()


@pytest.mark.parametrize("factor", [np.uint8(1), np.uint16(16)])
@pytest.mark.parametrize("label", ["unassalpha", "assocalpha", "unspecified"])
@pytest.mark.parametrize("band", [GREY[::-1], GREY * 0 + 40, GREY * 0], ids=["nir", "flat", "0"])
def test_a_fourth_band_that_is_not_alpha_is_left_out(path, band, label, factor):
    tifffile.imwrite(path, np.dstack([RGB, band]) * factor, photometric="rgb", extrasamples=[label])
    np.testing.assert_array_equal(read_image(path), BGR)


def test_pillows_fourth_band_is_left_out_too(path):
    tifffile.imwrite(path, np.dstack([RGB, GREY[::-1]]))
    with Image.open(path) as image:
        image.load()
        np.testing.assert_array_equal(pixels_of(image), BGR)


@pytest.mark.parametrize("factor", [np.uint8(1), np.uint16(16), np.uint16(257)])
def test_a_true_alpha_band_is_shown_on_white(path, factor):
    stored, expected = np.dstack([RGB, GREY]) * factor, BGR.copy()
    stored[..., 3] = np.iinfo(stored.dtype).max
    stored[:24], expected[:24] = 0, 255
    tifffile.imwrite(path, stored, photometric="rgb", extrasamples=["unassalpha"])
    np.testing.assert_array_equal(read_image(path), expected)


@pytest.mark.parametrize(("label", "value"), [("unassalpha", 100), ("assocalpha", 20)])
def test_partial_alpha_is_blended(path, label, value):
    stored = np.full((16, 16, 4), 255, np.uint8)
    stored[0] = value, value, value, 51
    tifffile.imwrite(path, stored, photometric="rgb", extrasamples=[label])
    assert (read_image(path)[0] == 0.2 * 100 + 0.8 * 255).all()


def test_unlabelled_bands_are_rgb_unless_there_are_too_many(path):
    options = {"photometric": "minisblack", "planarconfig": "contig"}
    tifffile.imwrite(path, np.dstack([RGB, GREY]), **options)
    np.testing.assert_array_equal(read_image(path), BGR)
    tifffile.imwrite(path, np.dstack([RGB, RGB]), **options)
    with pytest.raises(InputError, match="6 bands"):
        measure_image(path)


def test_pages_are_read_without_thumbnails_and_masks(path):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(RGB[::2, ::2], subfiletype=1)
        tiff.write(RGB)
        tiff.write(GREY > 9, subfiletype=4, photometric="mask")
        tiff.write(GREY[::2, ::2].astype(np.uint16))
        tiff.write(GREY > 127, photometric="minisblack")
    assert (count_pages(path), measure_image(path)) == (3, (48, 32))
    for page, expected in enumerate([BGR, GREY[::2, ::2], (GREY > 127) * 255]):
        np.testing.assert_array_equal(read_pixels(path, page), expected)
    for page in (-1, 3):
        with pytest.raises(InputError, match="no page"):
            read_image(path, page=page)
    with Image.open(path) as image:
        image.seek(1)
        np.testing.assert_array_equal(pixels_of(image), BGR)


def test_unmarked_pyramid_levels_are_not_pages(path):
    with tifffile.TiffWriter(path) as tiff:
        for step in (1, 2, 4, 1):
            tiff.write(RGB[::step, ::step], tile=(16, 16))
    assert count_pages(path) == 2


def test_an_imagej_stack_may_have_one_directory(path):
    stack = np.stack([GREY, GREY // 2, GREY // 3, GREY // 4, GREY // 5])
    tifffile.imwrite(path, stack, imagej=True, truncate=True)
    np.testing.assert_array_equal([read_pixels(path, n) for n in range(count_pages(path))], stack)


def test_pages_that_were_cut_off_are_reported(path):
    with tifffile.TiffWriter(path) as tiff:
        for _ in range(3):
            tiff.write(RGB)
    with tifffile.TiffFile(path) as tiff:
        end = tiff.pages[1].offset
    path.write_bytes(path.read_bytes()[:end])
    assert count_pages(path) == 2
    np.testing.assert_array_equal(read_image(path), BGR)
    with pytest.raises(InputError, match="truncated"):
        read_image(path, page=1)


@given(st.sampled_from([None, "lzw", "zlib", "jpeg"]), st.integers(0, 99))
def test_a_truncated_file_is_refused(path, compression, percent):
    tifffile.imwrite(path, RGB, compression=compression)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * percent // 100])
    with pytest.raises(InputError, match=r"a\.tif"):
        measure_image(path)


def test_the_limits_apply_to_every_page(path):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(GREY)
        tiff.write(GREY[:7])
    with pytest.raises(InputError, match="48 x 7"):
        read_image(path, page=1)
