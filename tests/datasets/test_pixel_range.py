import math

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mmdet_matrixnets.datasets.pixel_range import PixelRange, fit_pixel_range, to_bytes
from mmdet_matrixnets.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SCENE = np.random.default_rng(0).integers(20, 240, (40, 50), np.uint16)
DTYPES = st.sampled_from(["i1", "u2", ">u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "?"])
IMAGES = arrays(DTYPES, st.sampled_from([(3, 4), (3, 4, 1), (3, 4, 3)]))


def write(folder, images):
    paths = [folder / f"{index}.tif" for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        tifffile.imwrite(path, image)
    return paths


@given(IMAGES, st.floats(-1e5, 1e5), st.floats(1e-3, 1e5))
def test_a_range_is_applied_by_the_documented_formula(pixels, low, width):
    high = low + width

    def formula(value):
        scaled = (float(value) - low) * 255 / (high - low)
        return 0 if math.isnan(scaled) else round(min(max(scaled, 0), 255))

    expected = np.reshape([formula(value) for value in pixels.flat], (3, 4, -1))
    found = to_bytes(pixels, [low, high])
    assert (found.shape, found.dtype) == ((3, 4, 3), np.uint8)
    assert (found == expected).all()


@given(IMAGES)
def test_any_image_is_mapped_in_order_and_left_unchanged(pixels):
    before = pixels.tobytes()
    found = to_bytes(pixels)[..., 0].ravel()
    values = np.atleast_3d(pixels)[..., 0].ravel()
    known = values == values
    assert (np.diff(found[known][values[known].argsort()].astype(int)) >= 0).all()
    assert pixels.tobytes() == before


def test_bytes_are_never_remapped():
    assert (to_bytes(SCENE.astype(np.uint8), PixelRange(50, 60)) == SCENE[..., None]).all()


@given(st.sampled_from([0, 4, 8]), st.integers(70, 255), st.floats(0, 0.95), st.integers(0, 99))
def test_ordinary_grey_images_keep_their_top_eight_bits(shift, top, share, seed):
    high = (top + 1) << shift
    pixels = np.random.default_rng(seed).integers(int(share * high), high, (40, 50), np.uint16)
    assert np.abs(to_bytes(pixels)[..., 0].astype(int) - (pixels >> shift)).max() <= 1


@given(
    st.sampled_from([1, 4, 16, 64]),
    st.sampled_from(["u2", "i2", "i4", "f4"]),
    st.dictionaries(st.integers(0, SCENE.size - 1), st.integers(-32768, 32767), max_size=30),
)
def test_hot_and_dead_pixels_change_no_others(factor, dtype, faults):
    pixels = (SCENE * factor).astype(dtype)
    pixels.flat[list(faults)] = np.array(list(faults.values()), int).astype(dtype)
    assert set(np.flatnonzero(to_bytes(pixels)[..., 0] != SCENE)) <= set(faults)


@pytest.mark.parametrize(
    "pixels",
    [SCENE.astype("i2") * 8 - 2048, SCENE * 1e-9, SCENE / 20 + 290, SCENE.astype("i4") + 10**7],
    ids=["signed", "tiny", "kelvin", "offset"],
)
def test_values_on_no_usual_scale_are_stretched(pixels):
    expected = (SCENE - 20) / 219 * 255
    assert np.abs(to_bytes(pixels)[..., 0] - expected).max() <= 6


@pytest.mark.parametrize(
    ("dtype", "marker"),
    [("u2", 65535), ("i2", -32768), ("i2", -9999), ("f4", np.nan), ("f4", -3e38), ("f8", np.inf)],
)
def test_usual_marks_of_missing_data_are_ignored(dtype, marker):
    pixels = (SCENE * 16).astype(dtype)
    pixels[:30] = marker
    assert (to_bytes(pixels)[30:, :, 0] == SCENE[30:]).all()


def test_a_dark_drawing_on_white_stays_dark():
    drawing = SCENE // 20
    drawing[:30] = 255
    assert (to_bytes(drawing * 257)[..., 0] == drawing).all()


@pytest.mark.parametrize("pair", [(1, 1), (2, 1), (0, np.inf), (0, np.nan), (1,), "01", 5])
def test_a_bad_range_is_refused(pair):
    with pytest.raises(InputError, match="pixel range"):
        to_bytes(SCENE, pair)


@pytest.mark.parametrize("pixels", [np.ones(9), np.ones((9, 9, 4)), np.ones((0, 9)), SCENE * 1j])
def test_a_bad_array_is_refused(pixels):
    with pytest.raises(InputError, match="an image must be"):
        to_bytes(pixels)


def test_a_data_set_of_bytes_has_no_range(tmp_path):
    paths = write(tmp_path, [SCENE.astype(np.uint8)])
    assert fit_pixel_range([*paths, tmp_path / "never opened.JPG"]) is None
    assert fit_pixel_range([]) is None


def test_one_deep_image_among_many_is_found(tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(200)]
    for index, path in enumerate(paths):
        cv2.imwrite(str(path), SCENE * 16 if index == 77 else SCENE.astype(np.uint8))
    assert fit_pixel_range(paths) == (0, 4080)


def test_dim_frames_hot_pixels_and_a_faulty_frame_share_the_range(tmp_path):
    hot = SCENE * 16
    hot[0, :9] = 60000
    frames = [SCENE * 16, SCENE * 15, SCENE * 12, SCENE, hot, SCENE + 60000, SCENE * 0]
    assert fit_pixel_range(write(tmp_path, frames)) == (0, 4080)


def test_a_narrow_band_is_stretched_over_all_frames_in_any_order(tmp_path):
    paths = write(tmp_path, [SCENE + 7000 + 2 * index for index in range(70)])
    fitted = fit_pixel_range(paths)
    assert fitted == pytest.approx((7020, 7377), abs=12)
    assert fit_pixel_range(map(str, reversed(paths))) == fitted


def test_declared_no_data_is_not_part_of_the_range(tmp_path):
    pixels = SCENE + 7000
    pixels[:10] = 0
    tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=[(42113, "s", 0, "0")])
    assert fit_pixel_range([tmp_path / "a.tif"]) == pytest.approx((7020, 7239), abs=8)


def test_dtypes_on_different_scales_are_refused(tmp_path):
    assert fit_pixel_range(write(tmp_path, [SCENE * 16, SCENE * 16.0])) == (0, 4080)
    with pytest.raises(InputError, match=r"0\.tif holds uint16 .*1\.tif holds float64"):
        fit_pixel_range(write(tmp_path, [SCENE * 16, SCENE / 255]))
