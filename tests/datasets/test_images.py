import io
import struct
import tracemalloc
import warnings
import zlib

import cv2
import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mmdet_matrixnets.datasets.images import (
    SUFFIXES,
    UNSUPPORTED_SUFFIXES,
    check_size,
    count_pages,
    list_files,
    measure_image,
    pixels_of,
    read_image,
    read_pixels,
)
from mmdet_matrixnets.errors import InputError
from mmdet_matrixnets.files import OutputFolder

# Flat blocks, which JPEG keeps almost exactly.
RGB = np.random.default_rng(0).integers(0, 256, (2, 3, 3), np.uint8).repeat(16, 0).repeat(16, 1)
GREY = RGB[..., 0]
OPAQUE = np.dstack([RGB, np.full_like(GREY, 255)])
# How to store an upright picture so that each EXIF orientation shows it upright again.
STORED = {
    2: RGB[:, ::-1],
    3: RGB[::-1, ::-1],
    4: RGB[::-1],
    5: RGB.swapaxes(0, 1),
    6: np.rot90(RGB),
    7: RGB[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(RGB, -1),
}


def chunk(data):
    return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))


def exif_of(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.png", Image.fromarray(GREY), GREY[..., None]),
        ("16bit.png", Image.fromarray(GREY.astype(np.uint16) * 257), GREY[..., None]),
        ("12bit.tif", Image.fromarray(GREY.astype(np.uint16) * 16), GREY[..., None]),
        ("alpha.png", Image.fromarray(OPAQUE), RGB),
        ("clear.png", Image.fromarray(OPAQUE * 0), 255),
        ("palette.png", Image.fromarray(RGB).quantize(6), RGB),
        ("cmyk.jpg", Image.fromarray(RGB).convert("CMYK"), RGB),
        ("梁 é.BMP", Image.fromarray(RGB), RGB),
    ],
)
def test_every_kind_of_pixel_gives_the_same_picture(tmp_path, name, image, expected):
    image.save(tmp_path / name, quality=100) if name.endswith("jpg") else image.save(
        tmp_path / name
    )
    found = read_image(tmp_path / name)
    assert found.shape == RGB.shape
    assert np.abs(found[..., ::-1].astype(int) - expected).max() <= name.endswith("jpg")
    assert measure_image(tmp_path / name) == (48, 32)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_rotation_is_applied(tmp_path, orientation, suffix):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x0112] = orientation
    exact = {"jpg": {"quality": 100, "subsampling": 0}, "webp": {"lossless": True}}
    Image.fromarray(STORED[orientation]).save(path, exif=exif, **exact.get(suffix, {}))
    assert measure_image(path) == (48, 32)
    assert np.abs(read_image(path)[..., ::-1].astype(int) - RGB).max() <= 2


def test_an_ill_typed_exif_tag_is_harmless(tmp_path):
    # Orientation 6, and a resolution that is stored as text.
    tags = struct.pack(">HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack(">HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0MM\0*\0\0\0\x08\0\x02" + tags + bytes(4)
    Image.fromarray(STORED[6]).save(tmp_path / "a.jpg", exif=exif)
    assert read_image(tmp_path / "a.jpg").shape == RGB.shape


@given(
    st.sampled_from(["jpg", "png", "bmp", "tif", "webp", "gif", "ppm", "jp2"]), st.floats(0, 0.9)
)
def test_a_truncated_file_is_refused(tmp_path_factory, suffix, share):
    path = tmp_path_factory.getbasetemp() / f"cut.{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, RGB.shape, np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    for reader in (measure_image, read_image):
        with pytest.raises(InputError, match=f"cut.{suffix} cannot be read"):
            reader(path)


def test_a_phones_trailer_after_the_picture_is_harmless(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.jpg")
    (tmp_path / "b.jpg").write_bytes((tmp_path / "a.jpg").read_bytes() + b"a video")
    assert measure_image(tmp_path / "b.jpg") == (48, 32)


@pytest.mark.parametrize("size", [(20_000, 20_001), (60_000, 60_000), (7, 40), (8, 8_008)])
def test_the_limits_are_applied_to_the_header(tmp_path, size):
    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", *size, 8, 0, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
    with pytest.raises(InputError, match=r"a\.png .*up to 400 megapixels"):
        read_image(tmp_path / "a.png")


def test_listing_skips_hidden_files_and_survives_a_loop(tmp_path):
    for name in ("a.JPG", "._a.JPG", "sub/b.png", ".cache/c.png", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub/up").symlink_to(tmp_path)
    assert list_files(tmp_path) == [tmp_path / "a.JPG", tmp_path / "sub/b.png"]


def test_listing_skips_the_drawings_of_predict_but_not_a_users_pictures(tmp_path):
    OutputFolder(tmp_path / "out").write_text("pictures/a.jpg", "")
    (tmp_path / "pictures").mkdir()
    (tmp_path / "pictures/b.avif").touch()
    assert list_files(tmp_path) == [tmp_path / "pictures/b.avif"]
    assert not set(SUFFIXES) & set(UNSUPPORTED_SUFFIXES)


@pytest.mark.parametrize("orientation", [1, *STORED])
def test_an_avif_is_read_upright(tmp_path, orientation):
    path, stored = tmp_path / "a.avif", Image.fromarray(STORED.get(orientation, RGB))
    stored.save(path, exif=exif_of(orientation), quality=100, subsampling="4:4:4", speed=10)
    assert measure_image(path) == (48, 32)
    assert np.abs(read_image(path)[..., ::-1].astype(int) - RGB).max() <= 2


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("place", ["eXIf", "ImageMagick", "XMP"])
def test_a_png_may_state_its_orientation_after_its_pixels(tmp_path, place, dtype):
    exif = exif_of(6).tobytes()
    note = {
        "eXIf": b"eXIf" + exif[6:],
        "ImageMagick": b"tEXtRaw profile type exif\0\nexif\n 32\n" + exif.hex().encode(),
        "XMP": b'iTXtXML:com.adobe.xmp\0\0\0\0\0<x tiff:Orientation="6"/>',
    }[place]
    plain = cv2.imencode(".png", STORED[6].astype(dtype))[1].tobytes()
    (tmp_path / "a.png").write_bytes(plain[:-12] + chunk(note) + plain[-12:])
    assert measure_image(tmp_path / "a.png") == (48, 32)
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.png"), RGB.astype(dtype), strict=True)


@given(st.binary(max_size=40), st.sampled_from(["jpg", "png"]))
def test_damaged_exif_data_is_harmless_and_silent(tmp_path_factory, noise, suffix):
    path = tmp_path_factory.getbasetemp() / f"exif.{suffix}"
    Image.fromarray(RGB).save(path, exif=b"Exif\0\0II*\0\x08\0\0\0" + noise)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert read_image(path).shape[1::-1] == measure_image(path) == (48, 32)


@pytest.mark.parametrize("factor", [1, 4, 16, 64, 257])
@pytest.mark.parametrize("scene", [RGB, GREY], ids=["colour", "grey"])
@pytest.mark.parametrize("suffix", ["png", "tif", "jp2", "ppm"])
def test_every_depth_gives_the_same_picture(tmp_path, suffix, scene, factor):
    deep = scene.astype(np.uint16) * factor
    path = tmp_path / f"a.{'pgm' if suffix == 'ppm' and scene is GREY else suffix}"
    lossless = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] if suffix == "jp2" else []
    cv2.imwrite(str(path), deep, lossless)
    np.testing.assert_array_equal(read_pixels(path), deep, strict=True)
    assert (read_image(path) == np.atleast_3d(scene)).all()
    assert (read_image(path, [0, 765 * factor]) == np.rint(np.atleast_3d(scene) / 3)).all()
    with Image.open(path) as image:
        np.testing.assert_array_equal(pixels_of(image), deep, strict=True)


def test_a_pgm_keeps_its_values_whatever_its_maximum(tmp_path):
    deep = GREY.astype(np.uint16) * 16
    (tmp_path / "a.pgm").write_bytes(b"P5 48 32 4095\n" + deep.astype(">u2").tobytes())
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.pgm"), deep, strict=True)


@pytest.mark.parametrize("scene", [RGB, GREY], ids=["colour", "grey"])
def test_deep_transparency_is_shown_on_white(tmp_path, scene):
    alpha = np.full_like(GREY, 255)
    alpha[:8], alpha[8:16] = 0, 100
    shallow = Image.fromarray(np.dstack([scene, alpha]))
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.uint16(257) * np.array(shallow)))
    expected = Image.alpha_composite(Image.new("RGBA", (48, 32), "white"), shallow.convert("RGBA"))
    found = read_image(tmp_path / "a.png")[..., ::-1].astype(int)
    assert np.abs(found - np.array(expected)[..., :3]).max() <= 1


@pytest.mark.parametrize("state", ["opened", "loaded", "converted"])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_pillows_images_are_turned_once(kind, state):
    file, exact = io.BytesIO(), {"quality": 100, "subsampling": 0} if kind == "JPEG" else {}
    Image.fromarray(STORED[6]).save(file, kind, exif=exif_of(6), lossless=True, **exact)
    image = Image.open(file)
    if state == "loaded":
        image.load()
    image = image.convert("RGBA") if state == "converted" else image
    assert np.abs(pixels_of(image)[..., ::-1].astype(int) - RGB).max() <= 2
    assert image.convert("L").getbbox()  # It can still be used.


def test_edits_to_pillows_images_are_kept(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    image = Image.open(tmp_path / "a.png")
    image.paste((1, 2, 3), (0, 0, 48, 32))
    assert (pixels_of(image) == (3, 2, 1)).all()


@pytest.mark.parametrize("dtype", ["uint8", ">u2", "int32", "float32"])
def test_pillows_images_keep_their_values(dtype):
    found = pixels_of(Image.fromarray(GREY.astype(dtype)))
    np.testing.assert_array_equal(found, GREY.astype(np.dtype(dtype).name), strict=True)


def test_a_png_with_damaged_pixels_is_refused(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png", compress_level=0)
    content = bytearray((tmp_path / "a.png").read_bytes())
    content[2000:-16] = bytes(len(content) - 2016)
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "not an image"), (b"<html>", "not an image"), (b"\0\0\0\x18ftypheic", "HEIC")],
)
def test_a_refusal_names_its_cause(tmp_path, content, cause):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(InputError, match=f"a.jpg cannot be read: .*{cause}"):
        read_image(tmp_path / "a.jpg")


def test_only_a_tiff_has_pages(tmp_path):
    frames = [Image.fromarray(GREY), Image.fromarray(255 - GREY)]
    frames[0].save(tmp_path / "a.gif", save_all=True, append_images=frames[1:])
    assert count_pages(tmp_path / "a.gif") == 1
    assert (read_image(tmp_path / "a.gif") == GREY[..., None]).all()
    with pytest.raises(InputError, match="no page 2"):
        read_image(tmp_path / "a.gif", page=1)


def test_sizes_at_the_limits_are_measured_without_decoding(tmp_path):
    check_size("a strip", 8, 8_000)
    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 20_000, 20_000, 8, 0, 0, 0, 0))
    content = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT") + chunk(b"IEND")
    (tmp_path / "a.png").write_bytes(content)
    assert measure_image(tmp_path / "a.png") == (20_000, 20_000)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("a.png", "RGB"),
        ("a.jpg", "CMYK"),
        ("a.tif", "1"),
        ("a.tif", "CMYK"),
        ("a.webp", "RGB"),
        ("a.gif", "P"),
        ("a.bmp", "RGB"),
    ],
)
def test_pillows_own_limit_does_not_apply(tmp_path, monkeypatch, name, mode):
    Image.new(mode, (1200, 1000)).save(tmp_path / name, disposal=2)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 550_000)
    assert read_image(tmp_path / name).shape == (1000, 1200, 3)


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_reading_needs_little_more_than_twice_the_result(tmp_path, name):
    Image.new("RGB", (2000, 1500)).save(tmp_path / name, exif=exif_of(6))
    read_image(tmp_path / name)  # This imports the decoder.
    tracemalloc.start()
    try:
        size = read_image(tmp_path / name).nbytes
        assert tracemalloc.get_traced_memory()[1] < 2.2 * size
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "options",
    [{}, {"lossless": True}, {"save_all": True, "append_images": [Image.new("RGBA", (301, 77))]}],
)
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_each_kind_of_webp_is_read_as_pillow_shows_it(tmp_path, mode, options):
    pixels = np.random.default_rng(0).integers(0, 256, (77, 301, len(mode)), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.webp", **options)
    with Image.open(tmp_path / "a.webp") as image:
        shown = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    assert measure_image(tmp_path / "a.webp") == (301, 77)
    np.testing.assert_allclose(
        read_image(tmp_path / "a.webp"), np.asarray(shown)[..., 2::-1], atol=1
    )
