import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mmdet_matrixnets.datasets.images import list_images, measure_image, read_image
from mmdet_matrixnets.errors import InputError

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


@given(st.sampled_from(["jpg", "png", "bmp"]), st.floats(0, 0.9))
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
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", *size, 8, 0, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
    with pytest.raises(InputError, match=r"a\.png .*up to 400 megapixels"):
        read_image(tmp_path / "a.png")


def test_listing_skips_hidden_files_and_survives_a_loop(tmp_path):
    for name in ("a.JPG", "._a.JPG", "sub/b.png", ".cache/c.png", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub/up").symlink_to(tmp_path)
    assert list_images(tmp_path) == [tmp_path / "a.JPG", tmp_path / "sub/b.png"]
