"""The review, the pictures, the advice and the page."""

import base64
import csv
import io
import json
import re
from html.parser import HTMLParser

import cv2
import numpy as np
import pytest
from mmdet.datasets import CocoDataset
from mmengine.dataset import RepeatDataset

from mmdet_matrixnets.datasets.run_lengths import Patch, encode
from mmdet_matrixnets.datasets.scaling import Scaling
from mmdet_matrixnets.evaluation import pictures
from mmdet_matrixnets.evaluation.page import render_report
from mmdet_matrixnets.evaluation.report import describe_evaluation
from mmdet_matrixnets.evaluation.review import review_csv

A, B, C, D = ([x, 0, 20, 20] for x in (0, 25, 50, 75))
BELOW = [0, 60, 20, 20]
BLACK = np.zeros((100, 100, 3), np.uint8)


class Page(HTMLParser):
    def __init__(self, best, aps=(), title="run"):
        super().__init__()
        self.text, self.tags = "", []
        validations = [{"iter": i, "figures": {"coco/bbox_mAP": ap}} for i, ap in enumerate(aps, 1)]
        losses = [[1, 2.0], [2, float("nan")], [3, 1.0]] if aps else []
        best = best and json.loads(json.dumps({"iter": len(aps) or None, **best}))
        self.feed(
            render_report(title, {"losses": losses, "validations": validations, "best": best})
        )
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def rows_of(result):
    return list(csv.DictReader(io.StringIO(review_csv(result))))


def good_images(count):
    """Images 1 and up, whose four objects are all found."""
    labels = [(i, k % 2, box) for i in range(1, count + 1) for k, box in enumerate((A, B, C, D))]
    return labels, [(*label, 0.5 + 0.4 * n / len(labels)) for n, label in enumerate(labels)]


def test_each_kind_of_label_error_is_listed_once(evaluated):
    labels, found = good_images(5)
    labels += [(0, 0, A), (0, 0, B), (0, 0, C), (0, 1, [50, 50, 50, 50], {"iscrowd": 1})]
    found += [(0, 1, A, 0.85), (0, 1, BELOW, 0.8), (0, 0, BELOW, 0.7)]
    # A second guess at a hit, a duplicate and a member of a crowd are no label errors.
    found += [(0, 0, C, 0.8), (0, 1, C, 0.6), (0, 0, C, 0.7), (0, 1, [60, 60, 20, 20], 0.9)]
    names = [f"day {i}/a.png" for i in range(6)]
    rows = rows_of(describe_evaluation(*evaluated(labels, found, names=names)))
    keys = ("file_name", "problem", "labelled_as", "detected_as", "x1", "y2", "annotation_id")
    assert sorted([row[key] for key in keys] for row in rows) == [
        ["day 0/a.png", "box on nothing", "a", "", "25.0", "20.0", "22"],
        ["day 0/a.png", "missing box", "", "b", "0.0", "80.0", ""],
        ["day 0/a.png", "wrong class", "a", "b", "0.0", "20.0", "21"],
    ]
    suspicions = [float(row["suspicion"]) for row in rows]
    assert suspicions == sorted(suspicions, reverse=True)


def test_a_miss_is_less_suspect_where_the_model_misses_everything(evaluated):
    labels, found = good_images(5)
    labels += [(0, 0, [4 * i, 50, 2, 2]) for i in range(20)] + [(0, 0, A)]
    first = rows_of(describe_evaluation(*evaluated(labels, found)))[0]
    assert (first["x2"], first["y2"]) == ("20.0", "20.0")


def test_names_stay_text_and_nothing_is_fetched(evaluated):
    classes = ["<script>alert(1)</script>", '=1+1" onload="{{ 7 * 7 }}\u202e']
    labels, found = good_images(1)
    labels, found = [*labels, (0, 0, A)], [*found, (0, 1, A, 0.9)]
    metric, dataset = evaluated(labels, found, classes, names=["@<b x>.png", "b.png"], pixels=BLACK)
    result = describe_evaluation(metric, dataset, dataset)
    page = Page(result, [0.1, 0.5], title="</title><script>")
    assert classes[0] in page.text
    assert "{{ 7 * 7 }}\\u202e" in page.text
    assert "@<b x>.png" in page.text
    for tag, attributes in page.tags:
        assert tag not in ("script", "link")
        assert not {"onload", "src"} & attributes.keys()
        assert "href" not in attributes
    row = rows_of(result)[0]
    assert (row["file_name"], row["detected_as"]) == ("'@<b x>.png", f"'{classes[1]}")


@pytest.mark.parametrize(
    "box", [[900, 700, 6, 6], [20, 300, 1500, 12], [1590, 0, 10, 1200], [0, 0, 1600, 1200]]
)
def test_a_close_up_shows_the_whole_object_legibly(evaluated, box):
    x, y, width, height = box
    pixels = np.zeros((1200, 1600, 3), np.uint8)
    pixels[y : y + height, x : x + width] = 255
    found = [(0, 0, A, 0.5), (0, 0, box, 0.9)]
    result = describe_evaluation(*evaluated([(0, 0, A)], found, size=(1600, 1200), pixels=pixels))
    picture = result["close_ups"][0]["picture"]
    left, top, across, down = picture["shapes"][0]["box"]
    assert min(across, down) >= 10
    assert max(picture["size"]) <= 365 * picture["strips"]
    crop = cv2.imdecode(np.frombuffer(base64.b64decode(picture["jpeg"]), np.uint8), 0)
    white = cv2.boundingRect((cv2.resize(crop, picture["size"]) > 127).astype(np.uint8))
    assert white == pytest.approx((left, top, across, down), abs=1.5)
    assert across / down == pytest.approx(width / height, rel=0.05)
    drawn = sum(tag == "foreignobject" for tag, _ in Page(result).tags)
    assert drawn == picture["strips"] + 1  # The whole image is shown too.


def test_the_worst_image_is_cropped_to_its_errors(evaluated):
    labels, found = good_images(1)
    labels += [(0, 0, [x, 20, 9, 9]) for x in (10, 2500, 2600, 2700)]
    pixels = np.zeros((100, 3000, 3), np.uint8)
    result = describe_evaluation(*evaluated(labels, found, size=(3000, 100), pixels=pixels))
    (worst,) = result["worst"]
    assert (worst["file_name"], worst["counts"]) == ("0.png", [0, 0, 4])
    assert [shape["kind"] for shape in worst["picture"]["shapes"]] == ["miss"] * 3
    assert min(worst["picture"]["shapes"][0]["box"][2:]) >= 8


def test_masks_are_drawn_and_scored_alone(evaluated):
    square = {"segmentation": [[25, 0, 45, 0, 45, 20, 25, 20]]}
    ring = np.pad(np.zeros((6, 6), bool), 7, constant_values=True)
    labels = [(0, 0, B, square), (0, 1, A, {"segmentation": [[0, 0, 20, 0, 0, 20]]})]
    found = [(0, 0, B, 0.9, encode(Patch(ring, 25, 0), (100, 100)))]
    metric, dataset = evaluated(labels, found, pixels=BLACK, metric="segm")
    result = describe_evaluation(metric, dataset)
    miss, hit = result["worst"][0]["picture"]["shapes"]
    assert (miss["outline"].count("M"), hit["outline"].count("M")) == (1, 2)
    points = np.array(re.findall(r"\d+", hit["outline"]), int).reshape(-1, 2)
    assert cv2.boundingRect(points.astype(np.int32)) == pytest.approx(hit["box"], abs=1)
    page = Page(result)
    assert ("path", {"d": hit["outline"]}) in page.tags
    assert "Mask AP by class" in page.text
    assert "Box AP" not in page.text


def test_stock_wrapped_remote_and_huge_data_sets(evaluated, monkeypatch):
    metric, dataset = evaluated(*good_images(2), pixels=BLACK)

    def count_pictures(folder):
        stock = CocoDataset(
            ann_file=dataset.ann_file,
            data_prefix={"img": folder},
            metainfo={"classes": ("a", "b")},
            serialize_data=False,
            test_mode=True,
        )
        result = describe_evaluation(metric, RepeatDataset(stock, 2), RepeatDataset(stock, 20))
        assert "of a (4) and b (4)" in result["advice"][-2]
        count = sum(each["picture"] is not None for each in result["others"])
        assert ("A picture is left out" in Page(result).text) == (count < 3)
        return count

    assert count_pictures(dataset.data_prefix["img"]) == 3
    assert count_pictures("s3://bucket") == count_pictures("no such folder") == 0
    monkeypatch.setattr(pictures, "_MOST_PIXELS_READ", 15_000)
    assert count_pictures(dataset.data_prefix["img"]) == 2


def test_a_sound_run_gets_no_advice(evaluated):
    labels, found = good_images(25)
    _, training_set = evaluated(labels, [], pixels=BLACK + 1)
    metric, dataset = evaluated(labels, found, pixels=BLACK)
    result = describe_evaluation(metric, dataset, training_set, scaling=Scaling(zoom=0.1))
    assert result["advice"] == result["review"] == result["worst"] == []
    assert "What to do next" not in Page(result, [0.5, 0.9, 0.905]).text


def test_advice_follows_from_the_figures(evaluated):
    labels, found = good_images(3)
    labels += [(0, 0, [10 * i, 50, 8, 8]) for i in range(6)]
    found = [(image, 0, box, score) for image, _, box, score in found]
    metric, dataset = evaluated(labels, found, pixels=BLACK)
    with open(dataset.get_data_info(2)["img_path"], "ab") as file:
        file.write(b"!")
    _, training_set = evaluated(labels[:3], [], names=["x.png", "y.png"], pixels=BLACK)
    result = describe_evaluation(metric, dataset, training_set, 0.2, Scaling(zoom=0.5))
    text = Page(result, [0.1, 0.2]).text
    for expected in (
        "also holds 3 of these 4 images: 0.png, 1.png and 3.png.",
        "fewer than 50 training examples of b (1) and a (2).",
        "33% of the objects are under 8 pixels wide or high. It finds 0% of those, against 50%",
        "--scale 1.5 ",
        "“wrong class”",
        "Of 6 objects labelled b, 6 are detected as a.",
        "fewer than 10 labels of b (6)",
        "rose from 10.0 to 20.0",
        "given threshold of 0.2. On this split, F1 is best at 0.",
    ):
        assert expected in text
    assert "AP fell from 30.0 to 20.0" in Page(result, [0.3, 0.2]).text


def test_the_matrix_of_many_classes_keeps_the_confused_ones(evaluated):
    labels = [(k, k, A) for k in range(30)]
    found = [(k, min(k, 28), A, 0.9) for k in range(30)]
    page = Page(describe_evaluation(*evaluated(labels, found, [f"c{k}" for k in range(30)])))
    columns = [attributes["title"] for tag, attributes in page.tags if "title" in attributes]
    assert columns[13:] == ["c28", "c29", "(other classes)", "(background)"]


def test_no_hits_no_labels_and_no_evaluation(evaluated, tmp_path):
    result = describe_evaluation(*evaluated([(0, 0, A)], []))
    assert result["score_thr"] is None
    assert "no threshold is the best" in Page(result).text
    options = {"format_only": True, "outfile_prefix": str(tmp_path / "results")}
    result = describe_evaluation(*evaluated([], [(0, 0, A, 0.9)], pixels=BLACK, **options))
    assert rows_of(result) == []
    assert "false alarm" not in Page(result).text
    assert "Training loss" in Page(None, [0.1]).text


def test_broken_detections_do_not_stop_the_report(evaluated):
    labels, found = good_images(1)
    boxes = [[np.nan, 0, 5, 5], [50, 50, 0, 0], [70, 70, -9, 5], [500, -500, 20, 20]]
    found += [(0, 0, box, 0.9) for box in boxes]
    result = describe_evaluation(*evaluated(labels, found, pixels=BLACK))
    json.dumps(result, allow_nan=False)
    assert "0 hits, 3 false alarms" in Page(result).text


def test_the_history_of_an_earlier_version_renders(evaluated):
    result = describe_evaluation(*evaluated(*good_images(1)))
    tables = result["scores"]["bbox"] | {"iou": 0.5, "precision": [[1.0] * 101] * 2}
    earlier = {"classes": ["a", "b"], "scores": {"bbox": tables}, "samples": []}
    assert "Box AP by class" in Page(earlier, [0.1]).text
    assert rows_of(earlier) == []
