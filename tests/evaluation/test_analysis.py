"""The report's figures, against plain loops, pycocotools and cases worked by hand."""

import contextlib
import io
import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmdet_matrixnets.evaluation.lost_ap import KINDS
from mmdet_matrixnets.evaluation.page import render_report
from mmdet_matrixnets.evaluation.report import describe_evaluation

A, B, C, D = ([x, 0, 20, 20] for x in (0, 25, 50, 75))
NOWHERE = [0, 60, 20, 20]


def iou(first, second, crowd=False):
    (x, y, w, h), (u, v, p, q) = first, second
    common = max(min(x + w, u + p) - max(x, u), 0) * max(min(y + h, v + q) - max(y, v), 0)
    return common and common / (w * h if crowd else w * h + p * q - common)


def loop_confusion(labels, found, score_thr):
    """Drop what is under the threshold first, and only then match."""
    crowds = [label for label in labels if label[3]["iscrowd"]]
    free = [label for label in labels if label not in crowds]
    left = sorted((row for row in found if row[3] >= score_thr), key=lambda row: (-row[3], row[0]))
    cells = Counter()
    for same_class in (True, False):
        rows, left = left, []
        for row in rows:
            own = [k for k in free if k[0] == row[0] and (k[1] == row[1]) == same_class]
            if near := [label for label in own if iou(row[2], label[2]) >= 0.5]:
                free.remove(label := max(near[::-1], key=lambda k, row=row: iou(row[2], k[2])))
                cells[label[1], row[1]] += 1
            elif not any(k[:2] == row[:2] and iou(row[2], k[2], True) >= 0.5 for k in crowds):
                left.append(row)
    return cells + Counter((-1, row[1]) for row in left) + Counter((k[1], -1) for k in free)


def counts_of(cells, label=None):
    chosen = range(3) if label is None else [label]
    hits = sum(cells[k, k] for k in chosen)
    found, labels = (sum(n for c, n in cells.items() if c[axis] in chosen) for axis in (1, 0))
    return hits, found - hits, labels - hits


def f1(hits, false_alarms, misses):
    return hits and 2 * hits / (2 * hits + false_alarms + misses)


# Few places and few scores, so that IoUs and scores tie, and fall exactly on their limits.
places = st.tuples(
    st.integers(0, 1),
    st.integers(0, 2),
    st.tuples(*[st.sampled_from([0, 10])] * 2, *[st.sampled_from([10, 20, 40])] * 2),
)
SCORES = [0.1, 0.3, 0.5, 0.75, 1.0]


@settings(max_examples=150)
@given(
    st.lists(st.tuples(places, st.integers(0, 7)), max_size=16, unique_by=lambda row: row[0]),
    st.lists(st.tuples(places, st.sampled_from(SCORES)), max_size=30),
    st.sampled_from([None, 0.0, *SCORES]),
)
def test_counts_match_plain_loops(evaluated, labels, found, score_thr):
    labels = [(*place, {"iscrowd": int(number == 7)}) for place, number in labels]
    found = [(*place, score) for place, score in found]
    metric, dataset = evaluated(labels, found, "abc")
    result = describe_evaluation(metric, dataset, score_thr=score_thr)
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    render_report("", {"losses": [], "validations": [], "best": {"iter": None, **result}})

    used = result["overall"]["used"]["score_thr"]
    assert score_thr in (None, used)
    cells = loop_confusion(labels, found, used)
    assert {(a, b): count for a, b, count in result["confusion"]} == cells
    at_scores = [loop_confusion(labels, found, score) for score in SCORES]
    for row in [result["overall"], *result["by_class"]]:
        label = row.get("label")
        for figures in filter(None, [row["used"], row["best"], *row["for_recall"]]):
            expected = counts_of(loop_confusion(labels, found, figures["score_thr"]), label)
            assert (figures["hits"], figures["false_alarms"], figures["misses"]) == expected
        options = [counts_of(each, label) for each in at_scores]
        assert (row["best"] or {"f1": 0})["f1"] == pytest.approx(max(f1(*o) for o in options))
        for percent, figures in zip((90, 95, 99), row["for_recall"], strict=True):
            pairs = zip(SCORES, options, strict=True)
            enough = [s for s, (hits, _, m) in pairs if hits and hits / (hits + m) >= percent / 100]
            assert (figures and figures["score_thr"]) == max(enough, default=None)
    assert result["score_thr"] == (result["overall"]["best"] or {}).get("score_thr")


def test_ap50_and_its_gains_match_pycocotools_on_mended_files(evaluated):
    """Each label has a cell to itself, so that the kind of every detection is known."""
    rng = np.random.default_rng(0)
    labels, found, mended, missed = [], [], {}, []
    for cell in range(300):
        image, label, box = cell // 25, cell % 3, [20 * (cell % 5), 20 * (cell // 5 % 5), 8, 8]
        labels.append(hit := (image, label, box))
        shifted, beside = ([box[0] + step, *box[1:]] for step in (4, 10))
        kind = ("hit", *KINDS)[rng.integers(6)]
        rows = {
            "wrong class": [(image, (label + 1) % 3, box)],
            "bad box": [(image, label, shifted)],
            "duplicate": [hit, hit],
            "background": [hit, (image, label, beside)],
            "hit": [hit],
            "missed": [],
        }[kind]
        scores = sorted(rng.random(len(rows)).tolist(), reverse=True)
        found += [(*row, score) for row, score in zip(rows, scores, strict=True)]
        missed += [hit] * (kind == "missed")
        if kind in KINDS[:4]:
            mended[kind, len(found) - 1] = (*hit, scores[0]) if kind in KINDS[:2] else None

    def ap50(labels, found):
        def coco(rows):
            entries = [
                {"id": i, "image_id": r[0], "category_id": r[1], "bbox": r[2], "score": r[-1]}
                | {"area": 64, "iscrowd": 0}
                for i, r in enumerate(filter(None, rows), 1)
            ]
            file = COCO()
            file.dataset = {"images": [{"id": i} for i in range(12)], "annotations": entries}
            file.dataset["categories"] = [{"id": i} for i in range(3)]
            file.createIndex()
            return file

        with contextlib.redirect_stdout(io.StringIO()):
            evaluator = COCOeval(coco(labels), coco(found), "bbox")
            evaluator.params.iouThrs, evaluator.params.areaRng = np.array([0.5]), [[0, 99]]
            evaluator.evaluate()
            evaluator.accumulate()
        return evaluator.eval["precision"][..., -1].mean()

    base = ap50(labels, found)
    gains = [
        ap50(labels, [mended.get((kind, i), row) for i, row in enumerate(found)]) - base
        for kind in KINDS[:4]
    ]
    gains.append(ap50([label for label in labels if label not in missed], found) - base)
    rows = describe_evaluation(*evaluated(labels, found, "abc"))["lost_ap"]
    assert [row["group"] for row in rows] == ["all", "1-1.5", "_s"]
    assert min(gains) > 0.01
    for row in rows:
        assert [row["ap"], *row["gains"]] == pytest.approx([base, *gains])


def test_errors_are_charged_to_their_own_ratio_and_size(evaluated):
    long, large = [0, 30, 80, 10], [100, 100, 100, 100]
    labels = [(0, 0, A), (0, 0, long), (0, 0, large)]
    found = [(0, 0, A, 0.8), (0, 0, NOWHERE, 0.9), (0, 0, [0, 30, 16, 10], 0.7)]
    rows = describe_evaluation(*evaluated(labels, found, size=(200, 200)))["lost_ap"]
    by_group = {row["group"]: [row["ap"], *row["gains"]] for row in rows}
    assert by_group["3.5+"] == [0, 0, 1, 0, 0, 0]
    assert by_group["_l"] == [0, 0, 0, 0, 0, 1]
    # One of the two squares is found, at a precision of a half: 51 of COCO's 101 recalls.
    assert by_group["1-1.5"] == pytest.approx([25.5 / 101, 0, 0, 0, 25.5 / 101, 25 / 101])


def test_only_the_best_near_miss_of_a_label_is_mended(evaluated):
    found = [(0, 1, A, 0.9), (0, 0, [10, 0, 20, 20], 0.8), (0, 0, [0, 10, 20, 20], 0.7)]
    row = describe_evaluation(*evaluated([(0, 0, A)], found))["lost_ap"][0]
    assert row["gains"] == [1, 0, 0, 0, 0]


def test_the_threshold_lies_in_the_middle_of_the_gap(evaluated):
    found = [(0, 0, A, 0.9), (0, 0, B, 0.7), (0, 0, NOWHERE, 0.1)]
    metric, dataset = evaluated([(0, 0, A), (0, 0, B)], found)
    result = describe_evaluation(metric, dataset, score_thr=0.8)
    assert result["score_thr"] == pytest.approx(0.4, abs=0.0011)
    assert result["confusion"] == [[0, -1, 1], [0, 0, 1]]
    curves = result["overall"]["curves"]
    assert [curves[name][5] for name in ("precision", "recall", "F1")] == [0.667, 1, 0.8]
    assert len(curves["precision"]) == 91
