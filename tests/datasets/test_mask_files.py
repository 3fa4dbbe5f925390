"""Instances from mask images."""

import numpy as np
import pytest
from label_writers import SIZE, draw, paint, read, summary, write
from PIL import Image
from pycocotools import mask as mask_utils
from scipy import ndimage

from mmdet_matrixnets.datasets.folder import Folder
from mmdet_matrixnets.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

LEFT, MIDDLE, RIGHT = [2, 3, 10, 8], [12, 3, 6, 8], [30, 20, 5, 15]


def masks_of(root):
    entries = Folder(root).find("train").coco.annotations
    return [mask_utils.decode(entry["segmentation"]).astype(bool) for entry in entries]


@pytest.fixture
def root(tmp_path):
    draw(tmp_path, ["images/a.png"])
    return tmp_path


@pytest.mark.parametrize("values", [(1, 2), (100, 200), ((0, 9, 0), (9, 0, 0))])
@pytest.mark.parametrize("file", ["masks/a.png", "PedMasks/a_mask.png", "images/a_mask.png"])
def test_each_value_is_an_instance_even_in_pieces(root, file, values):
    paint(root / file, [(values[0], LEFT), (values[1], MIDDLE), (values[0], RIGHT)])
    assert read(root) == {"a.png": [("object", [2, 3, 33, 32]), ("object", MIDDLE)]}
    assert [entry["area"] for entry in Folder(root).whole().coco.annotations] == [155, 48]


def test_sixteen_bits_and_palettes_keep_their_values(root):
    pixels = np.zeros(SIZE[::-1], np.uint16)
    pixels[3:11, 2:12], pixels[3:11, 12:18] = 257, 513
    palette = Image.fromarray((pixels >> 8).astype(np.uint8))
    palette.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    (root / "masks").mkdir()
    for image in (Image.fromarray(pixels), palette):
        image.save(root / "masks/a.png")
        assert read(root) == {"a.png": [("object", LEFT), ("object", MIDDLE)]}


@pytest.mark.parametrize("seed", range(5))
def test_a_binary_mask_gives_its_connected_parts_exactly(root, seed):
    pixels = np.random.default_rng(seed).random(SIZE[::-1]) < 0.35
    pixels[0, 0], pixels[:, 20:22] = False, True
    (root / "masks").mkdir()
    Image.fromarray(pixels).save(root / "masks/a.png")
    parts, count = ndimage.label(pixels, np.ones((3, 3)))
    expected = sorted((parts == number).tobytes() for number in range(1, count + 1))
    assert sorted(mask.tobytes() for mask in masks_of(root)) == expected
    assert "each connected part is one: 1" in summary(root)


def test_vocs_masks_have_classes_and_a_void(root):
    write(root / "class_names.txt", "_background_\ncat\ndog")
    void = (255, [1, 2, 18, 10])
    paint(root / "SegmentationClass/a.png", [void, (2, LEFT), (2, MIDDLE), (1, RIGHT)])
    assert read(root) == {"a.png": [("dog", [2, 3, 16, 8]), ("cat", RIGHT)]}
    paint(root / "SegmentationObject/a.png", [void, (1, LEFT), (2, MIDDLE), (3, RIGHT)])
    assert read(root) == {"a.png": [("dog", LEFT), ("dog", MIDDLE), ("cat", RIGHT)]}


def test_cvats_colours_are_named_by_its_label_map(root):
    write(root / "labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:9,8,7::")
    paint(root / "SegmentationClass/a.png", [((9, 8, 7), LEFT)])
    assert read(root) == {"a.png": [("cat", LEFT)]}


def test_a_case_has_a_file_for_each_instance(tmp_path):
    draw(tmp_path, ["one/images/x.png"])
    paint(tmp_path / "one/masks/p.png", [(255, LEFT), (255, RIGHT)])
    paint(tmp_path / "one/masks/q.png", [(255, MIDDLE)])
    assert read(tmp_path) == {"x.png": [("object", [2, 3, 33, 32]), ("object", MIDDLE)]}


def test_masks_and_images_without_a_partner_are_counted(root):
    draw(root, ["images/b.png"])
    for name in "ac":
        paint(root / f"masks/{name}.png", [(255, LEFT)])
    assert "without a mask were left out: 1, such as images/b.png" in summary(root)
    assert "match no image were left out: 1, such as masks/c.png" in summary(root)


@pytest.mark.parametrize(
    ("file", "boxes", "message"),
    [
        ("a.png", [(255, [0, 0, *SIZE]), (0, LEFT)], "background seems not to be 0"),
        ("a.png", [(128, [1, 2, 12, 10]), (255, LEFT)], "without smoothing"),
        ("a.png", [(1 + x % 2, [6 * x, 1, 4, 4]) for x in range(8)], "classes or instances"),
        ("a.jpg", [(255, LEFT)], "Export masks as PNG"),
    ],
)
def test_a_mask_whose_meaning_is_in_doubt_is_refused(root, file, boxes, message):
    paint(root / "masks" / file, boxes)
    with pytest.raises(InputError, match=message):
        read(root)


def test_a_mask_of_another_size_is_refused(root):
    paint(root / "masks/a.png", [(255, LEFT)])
    Image.new("RGB", (60, 40)).save(root / "images/a.png")
    with pytest.raises(InputError, match=r"is 50 x 40, but its image .* is 60 x 40"):
        read(root)
