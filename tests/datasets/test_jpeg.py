import io

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mmdet_matrixnets.datasets.images import measure_image, read_image
from mmdet_matrixnets.errors import InputError

PHOTO = cv2.resize(np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8), (157, 123))
END = b"\xff\xd9"


def encode(pixels=PHOTO, mode="RGB", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, "JPEG", **options)
    return file.getvalue()


def by_pillow(content):
    return np.array(Image.open(io.BytesIO(content)).convert("RGB"))[..., ::-1]


def misstate_scan(content):
    end = content.index(b"\xff\xda") + 3
    end += content[end] - 1
    return content[: end - 2] + b"\0" + content[end - 1 :]


KINDS = {
    "baseline": encode(),
    "fine": encode(quality=100, subsampling=0),
    "optimized": encode(optimize=True, subsampling=1),
    "progressive": encode(progressive=True),
    "restarts": encode(restart_marker_rows=1),
    "grey": encode(mode="L"),
    "cmyk": encode(mode="CMYK"),
    "rgb": encode(keep_rgb=True),
}
ODDITIES = {
    "none": lambda c: c,
    "bytes in the header": lambda c: c.replace(b"\xff\xdb", b"junk\xff\xdb", 1),
    "bytes before the end": lambda c: c[:-2] + b"junk" * 50 + END,
    "bytes before a restart": lambda c: c.replace(b"\xff\xd1", b"a little junk\xff\xd1"),
    "padding": lambda c: c[:-2] + bytes(4000) + END,
    "trailer": lambda c: c + bytes(999) + b"a video" + c[:700],
    "no end marker": lambda c: c[:-2],
    "unknown version": lambda c: c.replace(b"JFIF\0\1", b"JFIF\0\2"),
    "bad profile": lambda c: c[:2] + b"\xff\xe2\0\x12ICC_PROFILE\0\7\1ab" + c[2:],
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("jpeg") / "a.jpg"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS)
def test_a_good_picture_is_read_exactly_and_silently(path, capfd, kind):
    for name, oddity in ODDITIES.items():
        path.write_bytes(oddity(KINDS[kind]))
        np.testing.assert_array_equal(read_image(path), by_pillow(KINDS[kind]), name)
        assert measure_image(path) == (157, 123)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("factors", [0x411111, 0x121111, 0x221111])
def test_every_subsampling_is_read(path, factors):
    cv2.imwrite(str(path), PHOTO, [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factors])
    np.testing.assert_array_equal(read_image(path), by_pillow(path.read_bytes()))


def test_a_misstated_scan_is_harmless_but_hides_no_damage(path):
    odd = misstate_scan(KINDS["baseline"])
    path.write_bytes(odd)
    np.testing.assert_array_equal(read_image(path), by_pillow(KINDS["baseline"]))
    path.write_bytes(odd[: len(odd) // 2] + END)
    with pytest.raises(InputError, match="damaged"):
        read_image(path)


def test_a_flat_picture_may_hold_long_runs_of_zeros(path):
    content = encode(np.full((800, 800, 3), 255, np.uint8), optimize=True)
    assert bytes(1000) in content
    path.write_bytes(content[:-2] + b"a little junk" + END)
    assert (read_image(path) == 255).all()


@given(
    st.sampled_from(list(KINDS)),
    st.sampled_from(["none", "bytes in the header", "unknown version"]),
    st.integers(20, 80),
    st.sampled_from(["zeros", "zeros and end", "end"]),
)
def test_a_picture_that_has_lost_its_rest_is_refused(path, kind, oddity, percent, rest):
    content = ODDITIES[oddity](KINDS[kind])
    kept = content[: len(content) * percent // 100]
    zeros = bytes(len(content) - len(kept)) if "zeros" in rest else b""
    path.write_bytes(kept + zeros + (END if "end" in rest else b""))
    for reader in (read_image, measure_image) if rest == "zeros" else (read_image,):
        with pytest.raises(InputError, match=r"a\.jpg cannot be read"):
            reader(path)
