"""What ``Detector`` takes, and the files that it writes."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import cv2
import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from PIL import Image
from support import FAMILIES, ROOT
from torchvision.io import decode_image
from torchvision.ops import box_iou, nms

from mmdet_matrixnets import Detector, InputError
from mmdet_matrixnets.checkpoints.embedded_config import read_embedded_config
from mmdet_matrixnets.datasets.folder import Folder

RELEASED = ROOT / "tests/data/released"


def assert_same(found, expected):
    assert found.names == expected.names
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=1e-3)
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-5)


@pytest.fixture
def path(scenes):
    return scenes / "images/val_0001.png"


def test_every_kind_of_image_gives_the_same(detector, path):
    expected, tensor, array = detector(path), decode_image(str(path)), cv2.imread(path)
    assert len(expected)
    deep = array.astype(np.uint16) * 257
    for image in (str(path), Image.open(path), array, deep, tensor, tensor / 255):
        assert_same(detector(image), expected)
    grey = cv2.imread(path, cv2.IMREAD_GRAYSCALE)
    for image in (grey, grey[..., None], Image.fromarray(grey), torch.from_numpy(grey)[None]):
        assert_same(detector(image, 0), detector(np.dstack([grey] * 3), 0))


def test_a_list_is_batched_and_gives_what_each_image_does(detector, scenes):
    images = [cv2.imread(path) for path in sorted(scenes.glob("images/val_*"))]
    images.insert(1, images[0][:40])
    sizes = []
    with detector.model.backbone.register_forward_pre_hook(lambda _, x: sizes.append(len(x[0]))):
        together = detector(images)
    assert sizes == [3, 1]
    for found, image in zip(together, images, strict=True):
        assert_same(found, detector(image))
    assert_same(detector(np.stack(images[2:]))[1], together[3])
    assert detector([]) == []


@pytest.mark.parametrize(
    "wrong",
    [
        *(None, 3, b"bytes", {"a": 1}, [[1, 2]], "absent.png", "."),
        *(np.zeros(9), np.zeros((3, 64, 64)), np.zeros((64, 64, 4)), np.full((9, 9), "a")),
        *(torch.zeros(64, 64, 3), torch.full((3, 64, 64), 200.0)),
    ],
    ids=lambda wrong: type(wrong).__name__,
)
def test_anything_else_is_an_input_error(detector, wrong):
    with pytest.raises(InputError):
        detector(wrong)


def test_the_default_threshold_is_the_checkpoints(detector, trained, path):
    threshold, everything = torch.load(trained / "best.pth")["meta"]["score_thr"], detector(path, 0)
    assert 0 < len(detector(path)) == (everything.scores >= threshold).sum() < len(everything)


def test_classes_overlap_and_agnostic_suppression(detector, path):
    everything = detector(path, 0)
    name = everything.names[0]
    assert_same(detector(path, 0, classes=name), everything[np.array(everything.names) == name])
    with pytest.raises(InputError, match="no class 'rod'; it has 'beam'"):
        detector(path, classes=["rod"])
    loose, strict = (detector(path, 0, iou=iou) for iou in (0.9, 0.1))
    assert len(loose) > len(strict)
    overlaps = box_iou(*[torch.from_numpy(strict.boxes)] * 2)
    pairs = combinations(range(len(strict)), 2)
    assert all(overlaps[a, b] <= 0.1 for a, b in pairs if strict.names[a] == strict.names[b])
    kept = nms(torch.from_numpy(strict.boxes), torch.from_numpy(strict.scores), 0.1)
    assert_same(detector(path, 0, iou=0.1, agnostic=True), strict[kept.numpy()])
    assert_same(detector(path, 0), everything)


@pytest.mark.parametrize("stated", [{}, {"nms": {}}])
def test_iou_replaces_a_heads_default_suppression(detector, path, stated, monkeypatch):
    test_cfg = {k: v for k, v in detector.model.bbox_head.test_cfg.items() if k != "nms"} | stated
    monkeypatch.setattr(detector.model.bbox_head, "test_cfg", test_cfg)
    assert len(detector(path, 0, iou=0.9)) > len(detector(path, 0, iou=0.1))
    assert detector.model.bbox_head.test_cfg is test_cfg


def test_detectors_are_built_and_called_in_threads(trained, detector, path):
    config = next(trained.glob("*.py"))
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(
            lambda c: Detector(trained / "best.pth", c)(path), [config, None] * 2
        ):
            assert_same(found, detector(path))


def test_masks_are_those_of_mmdetection():
    checkpoint = RELEASED / f"{FAMILIES[3]}.pth"
    detector, state = Detector(checkpoint, device="cpu"), torch.load(checkpoint)
    image = cv2.resize(cv2.imread(RELEASED / "scene.png"), (700, 333))
    stock = MODELS.build(read_embedded_config(state["meta"]["cfg"]).model).eval()
    stock.load_state_dict(state["state_dict"])
    with torch.no_grad():
        (sample,) = stock.test_step({k: [v] for k, v in detector.network.prepare(image).items()})
    found, expected = detector(image)[:10], sample.pred_instances[:10]
    np.testing.assert_allclose(found.boxes, expected.bboxes, atol=0.01)
    assert (found.masks != expected.masks.numpy()).sum() < 0.01 * found.masks.sum()


def test_a_video_streams_and_is_annotated(detector, scenes, video, tmp_path):
    expected = detector(sorted(scenes.glob("images/train_*")))
    streamed = list(detector.stream(video, frame_step=3))
    assert [found.origin.frame for found in streamed] == [0, 3, 6]
    for found, single in zip(streamed, expected[::3], strict=True):
        assert_same(found, single)

    assert not detector.predict(video, tmp_path)
    content = json.loads((tmp_path / "predictions.json").read_text())
    assert [(i["file_name"], i["frame"]) for i in content["images"]] == [
        ("clip.avi", n) for n in range(8)
    ]
    drawn = cv2.VideoCapture(str(tmp_path / "pictures/clip.avi.mp4"))
    assert (drawn.get(cv2.CAP_PROP_FRAME_COUNT), drawn.get(cv2.CAP_PROP_FPS)) == (8, 4)


def test_a_camera_is_opened_by_its_number_and_released(detector, video, monkeypatch):
    camera = cv2.VideoCapture(str(video))
    monkeypatch.setattr(cv2, "VideoCapture", lambda number: {2: camera}[number])
    assert next(detector.stream(2)).origin.frame == 0
    assert not camera.isOpened()


def test_a_video_that_is_cut_short_is_reported(detector, video, tmp_path):
    (tmp_path / "half.avi").write_bytes(video.read_bytes()[: video.stat().st_size // 3])
    (tmp_path / "none.mp4").write_bytes(b"no video")
    half, none = map(str, detector.predict(tmp_path, tmp_path / "out"))
    assert "half.avi is damaged or cut short" in half
    assert "none.mp4 does not exist, or is not a video" in none


def test_every_page_of_a_tiff_is_predicted(detector, scenes, tmp_path):
    pages = [Image.open(path) for path in sorted(scenes.glob("images/val_*"))]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    for found, page in zip(detector.stream(tmp_path), pages, strict=True):
        assert_same(found, detector(page))
    with pytest.raises(InputError, match="stream"):
        detector(tmp_path / "a.tif")
    detector.predict(tmp_path / "a.tif", tmp_path / "out")
    assert len(list(tmp_path.glob("out/pictures/*.jpg"))) == 3


@pytest.mark.parametrize("kind", ["yolo", "voc", "labelme", "csv", "coco"])
def test_training_reads_back_the_labels_that_were_written(detector, scenes, video, tmp_path, kind):
    photos = tmp_path / "photos"
    (photos / "sub").mkdir(parents=True)
    for number, name in enumerate(["a.png", "a.bmp", "sub/a.png"], 1):
        Image.open(scenes / f"images/val_000{number}.png").save(photos / name)
    Image.new("RGB", (64, 64)).save(photos / "empty.png")
    shutil.copy(video, photos)
    detector.predict(photos, tmp_path / "out", format=kind, frame_step=4)

    split = Folder(tmp_path / "out").whole()
    names = {id_: name for name, id_ in split.coco.category_ids.items()}
    assert len(split.coco.images) == 6
    assert split.coco.annotations
    for image, path in zip(split.coco.images, split.image_paths(), strict=True):
        is_frame = "clip" in path  # Its copy is a JPEG, and so not quite what was predicted on.
        found = list(detector.stream(video))[int(path[-5])] if is_frame else detector(path)
        entries = [e for e in split.coco.annotations if e["image_id"] == image["id"]]
        assert [names[entry["category_id"]] for entry in entries] == found.names
        boxes = np.array([entry["bbox"] for entry in entries]).reshape(-1, 2, 2).cumsum(1)
        np.testing.assert_allclose(
            boxes.reshape(-1, 4), found.boxes, atol=0.5 if kind == "voc" else 0.01
        )
