import json
from collections import defaultdict

import numpy as np
import pytest
import torch
from pycocotools import mask as mask_utils

from mmdet_matrixnets.datasets.coco_file import read_coco
from mmdet_matrixnets.errors import InputError
from mmdet_matrixnets.evaluation import RatioCocoMetric

BINS = {"1-1.5": (1, 1.5), "1.5-2.5": (1.5, 2.5), "2.5-3.5": (2.5, 3.5), "3.5+": (3.5, np.inf)}
SUMMARY = (
    *("mAP", "mAP_50", "mAP_75", "mAP_s", "mAP_m", "mAP_l"),
    *("AR@1", "AR@10", "AR@100", "AR_s@100", "AR_m@100", "AR_l@100"),
)


def evaluate(truth_file, detections, kind="bbox", **options):
    """Feed COCO results to the metric as a model's predictions."""
    truth = read_coco(truth_file)
    metric = RatioCocoMetric(str(truth_file), kind, **options)
    metric.dataset_meta = {"classes": tuple(truth.category_ids)}
    labels = list(truth.category_ids.values())
    for image in truth.images:
        found = [entry for entry in detections if entry["image_id"] == image["id"]]
        boxes = np.reshape(
            [e.get("bbox") or mask_utils.toBbox(e["segmentation"]) for e in found], (-1, 4)
        )
        prediction = {
            "bboxes": torch.tensor(np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])),
            "scores": torch.tensor([entry["score"] for entry in found], dtype=torch.double),
            "labels": torch.tensor([labels.index(entry["category_id"]) for entry in found]),
        }
        if kind == "segm":
            prediction["masks"] = [entry["segmentation"] for entry in found]
        shape = (image["height"], image["width"])
        metric.process(
            {}, [{"pred_instances": prediction, "img_id": image["id"], "ori_shape": shape}]
        )
    return metric.evaluate(len(truth.images))


def overlap(detection, truth):
    (x, y, w, h), (u, v, p, q) = detection["bbox"], truth["bbox"]
    common = max(min(x + w, u + p) - max(x, u), 0) * max(min(y + h, v + q) - max(y, v), 0)
    return common and common / (w * h if truth.get("iscrowd") else w * h + p * q - common)


def brute_force_ap(annotations, detections, low, high):
    def in_bin(entry):
        short, long = sorted(entry["bbox"][2:])
        return short > 0 and low <= long / short < high

    def counts(entry):
        return in_bin(entry) and not entry.get("iscrowd")

    values = []
    for category in {entry["category_id"] for entry in annotations if counts(entry)}:
        truths = defaultdict(list)
        for entry in annotations:
            if entry["category_id"] == category:
                truths[entry["image_id"]].append(entry)
        total = sum(counts(entry) for entries in truths.values() for entry in entries)
        ranked = [entry for entry in detections if entry["category_id"] == category]
        ranked.sort(key=lambda entry: (-entry["score"], entry["image_id"]))
        for threshold in np.linspace(0.5, 0.95, 10):
            taken, hits = set(), []
            for found in ranked:
                free = [
                    t for t in truths[found["image_id"]] if t.get("iscrowd") or id(t) not in taken
                ]
                near = [t for t in free if overlap(found, t) >= threshold]
                if near:
                    match = max(near[::-1], key=lambda t, f=found: (counts(t), overlap(f, t)))
                    taken.add(id(match))
                    hits += [True] * counts(match)
                elif in_bin(found):
                    hits.append(False)
            recall, precision = (
                np.cumsum(hits) / total,
                np.cumsum(hits) / np.arange(1, len(hits) + 1),
            )
            values += [
                precision[recall >= level].max(initial=0) for level in np.linspace(0, 1, 101)
            ]
    return np.mean(values)


def assert_bins_match(figures, annotations, detections):
    for name, bounds in BINS.items():
        expected = brute_force_ap(annotations, detections, *bounds)
        assert figures[f"coco/bbox_mAP_{name}"] == pytest.approx(expected, abs=1e-9)


def random_problem(path, seed, image_id=int):
    """Whole-pixel boxes, so that many ratios fall exactly on the edge of a bin."""
    rng = np.random.default_rng(seed)
    annotations, detections = [], []
    for number in range(120):
        box = np.append(rng.integers(0, 40, 2), 4 * rng.integers(2, 15, 2))
        entry = {"image_id": image_id(number % 6), "category_id": int(rng.integers(3))}
        annotations.append(
            entry | {"id": number, "bbox": box.tolist(), "iscrowd": int(number % 25 == 24)}
        )
        for _ in range(rng.integers(3)):
            guess = box + 2 * rng.integers(-2, 3, 4)
            detections.append(entry | {"bbox": guess.tolist(), "score": rng.random()})
    images = [{"id": image_id(i), "file_name": "", "width": 99, "height": 99} for i in range(7)]
    categories = [
        {"id": i, "name": name} for i, name in enumerate(["a", "b\x1b[2J", "c", "unused"])
    ]
    path.write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    return annotations, detections


@pytest.mark.parametrize(("seed", "image_id"), [(0, int), (1, int), (2, "img{}".format)])
def test_ratio_bins_match_a_brute_force_count(tmp_path, seed, image_id):
    annotations, detections = random_problem(tmp_path / "gt.json", seed, image_id)
    figures = evaluate(tmp_path / "gt.json", detections, classwise=True)
    assert_bins_match(figures, annotations, detections)
    assert figures["coco/bbox_mAP"] == pytest.approx(brute_force_ap(annotations, detections, 1, 99))
    one_class = [entry for entry in annotations if entry["category_id"] == 2]
    assert figures["coco/c_precision"] == pytest.approx(
        brute_force_ap(one_class, detections, 1, 99)
    )
    assert "coco/unused_precision" not in figures


def test_no_detections_score_zero(tmp_path):
    random_problem(tmp_path / "gt.json", 0)
    figures = evaluate(tmp_path / "gt.json", [])
    assert figures["coco/bbox_mAP"] == figures["coco/bbox_mAP_3.5+"] == 0


@pytest.mark.parametrize(
    "name",
    [
        "val2014_100/fakebbox_results.json",
        "val2014_100/fakesegm_results.json",
        "val2017_10/results.json",
        "voc_100/results.json",
    ],
)
def test_real_results_match_pycocotools(real_data, name):
    folder = real_data / "coco_eval"
    expected = json.loads((folder / "pycocotools_stats.json").read_text())[name]
    kind, truth_file = expected["iou_type"], (folder / name).with_name("gt.json")
    detections = json.loads((folder / name).read_text())
    figures = evaluate(truth_file, detections, kind)
    assert [figures[f"coco/{kind}_{key}"] for key in SUMMARY] == pytest.approx(expected["stats"])
    if kind == "bbox":
        assert_bins_match(figures, json.loads(truth_file.read_text())["annotations"], detections)


# The box is right, and the mask has an IoU of 0.72, which passes five of COCO's ten thresholds.
SQUARE = (0, 0, [0, 0, 50, 50], {"segmentation": [[0, 0, 50, 0, 50, 50, 0, 50]]})
MASK = np.asfortranarray(np.pad(np.ones((36, 50), np.uint8), ((0, 64), (0, 50))))
FOUND = (*SQUARE[:3], 0.9, mask_utils.encode(MASK))


@pytest.mark.parametrize("as_text", [False, True])
def test_each_class_has_box_and_mask_ap(evaluated, as_text):
    rle = FOUND[4] | {"counts": FOUND[4]["counts"].decode()} if as_text else FOUND[4]
    options = {"metric": ["bbox", "segm"], "classwise": True}
    metric, _ = evaluated([SQUARE], [(*FOUND[:4], rle)], ["50", "unused"], **options)
    keys = ("bbox_mAP/50", "segm_mAP/50", "50_precision", "segm_mAP_50")
    assert [metric.figures[f"coco/{key}"] for key in keys] == pytest.approx([1, 0.5, 0.5, 1])
    assert not any("unused" in key for key in metric.figures)
    (entry,) = json.loads(metric.result_files()["segm.json"])
    assert (entry["category_id"], entry["bbox"]) == (10, SQUARE[2])
    assert (mask_utils.decode(entry["segmentation"]) == MASK).all()


def test_dense_masks_without_boxes(evaluated):
    metric, _ = evaluated([SQUARE], [FOUND], metric="segm")
    found = {"bboxes": torch.zeros(1, 4), "scores": torch.ones(1, dtype=torch.bfloat16)}
    found |= {"labels": torch.tensor([0]), "masks": torch.from_numpy(MASK[None] > 0)}
    metric.process({}, [{"pred_instances": found, "img_id": 0, "ori_shape": (100, 100)}])
    assert metric.evaluate(1) == metric.figures
    assert json.loads(metric.result_files()["bbox.json"])[0]["bbox"] == [0, 0, 50, 36]
    with pytest.raises(InputError, match="needs masks"):
        evaluated([SQUARE], [FOUND[:4]], metric="segm")


def test_result_files_replace_only_their_own_kind(evaluated, tmp_path):
    prefix, path = str(tmp_path / "new" / "results"), tmp_path / "new" / "results.bbox.json"
    for score in (0.5, 0.25):
        metric, _ = evaluated([SQUARE], [(*FOUND[:3], score)], outfile_prefix=prefix)
        assert json.loads(path.read_text())[0]["score"] == score
    assert metric.result_files() == {"bbox.json": path.read_text()}
    path.write_text("mine")
    with pytest.raises(InputError, match="would be overwritten"):
        evaluated([SQUARE], [], outfile_prefix=prefix)
    assert path.read_text() == "mine"
