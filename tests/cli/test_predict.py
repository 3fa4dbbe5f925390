import gc
import json
import shutil
import tracemalloc
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from PIL import Image
from support import SMALL, edit

from mmdet_matrixnets import Detector
from mmdet_matrixnets.apis import Detections
from mmdet_matrixnets.cli import main
from mmdet_matrixnets.files import OutputFolder
from mmdet_matrixnets.inference.batch_prediction import name_files, predict_files
from mmdet_matrixnets.inference.sinks import CocoWriter


def test_predictions_are_those_of_testing_with_the_datas_ids(trained, scenes, options, tmp_path):
    main(
        [
            "test",
            SMALL,
            str(trained / "best.pth"),
            f"--data={scenes}",
            f"--work-dir={tmp_path}",
            "--format-only",
            *options,
        ]
    )
    expected = json.loads((tmp_path / "results.bbox.json").read_text())
    checkpoint = torch.load(trained / "best.pth")
    assert checkpoint["meta"]["format_version"] == 1
    checkpoint["meta"]["dataset_meta"].update(category_ids=(10, 20, 30), classes=("$a^", "梁", "c"))
    torch.save(checkpoint, tmp_path / "alone.pth")
    photos = tmp_path / "photos"
    (photos / "sub").mkdir(parents=True)
    for number, name in enumerate(["a.png", "c.png", "sub/a.png"], 1):
        shutil.copy(scenes / f"images/val_000{number}.png", photos / name)
    (photos / "b.jpg").write_bytes(b"not a picture")

    with pytest.raises(SystemExit, match="1 of the files could not be read"):
        main(
            [
                "predict",
                str(tmp_path / "alone.pth"),
                str(photos),
                f"--out={photos}",
                "--score-thr=0",
            ]
        )
    found = json.loads((photos / "predictions.json").read_text())
    assert [image["file_name"] for image in found["images"]] == ["a.png", "c.png", "sub/a.png"]
    assert found["categories"][1] == {"id": 20, "name": "梁"}
    assert len(found["annotations"]) == len(expected) > 0
    for ours, theirs in zip(found["annotations"], expected, strict=True):
        assert (ours["image_id"], ours["category_id"]) == (
            theirs["image_id"],
            10 * theirs["category_id"],
        )
        assert [*ours["bbox"], ours["score"]] == pytest.approx(
            [*theirs["bbox"], theirs["score"]], abs=1e-3
        )
    assert Image.open(photos / "pictures/sub/a.png.jpg").size == (64, 64)

    detector = Detector(tmp_path / "alone.pth")
    (failure,) = detector.predict(photos, photos)  # Its own pictures are not input.
    assert "b.jpg" in str(failure)
    assert json.loads((photos / "predictions.json").read_text()) == found
    first = detector(np.asarray(Image.open(photos / "a.png"))[..., ::-1], 0)
    assert first.to_coco(1)[0] | {"id": 1} == found["annotations"][0]


@pytest.mark.parametrize("accident", [KeyboardInterrupt, RuntimeError])
def test_memory_stays_flat_and_an_accident_loses_nothing(tmp_path, accident):
    for index in range(100):
        Image.new("RGB", (64, 64)).save(tmp_path / f"{index}.png")
    used = []

    def detect(image):
        if len(used) == 90:
            raise accident
        used.append(tracemalloc.get_traced_memory()[0])
        return Detections(np.ones((50, 4)), np.ones(50), np.zeros(50, int), ["a"] * 50, [1] * 50)

    out = OutputFolder(tmp_path / "out")
    files, sink = name_files([tmp_path], out), CocoWriter(out, "predictions.json", {"a": 1})
    gc.collect()
    tracemalloc.start()
    with pytest.raises(accident):
        predict_files(detect, files, out, [sink])
    tracemalloc.stop()
    assert (used[-1] - used[10]) / 80 < 2000  # An image has 12,000 bytes, and its entries more.
    assert len(json.loads((tmp_path / "out/predictions.json").read_text())["images"]) == 90


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_report_shows_names_as_text(data, options, tmp_path):
    name, file = "</title><script>'\"\n梁 {{ 7 }}", "<img src=x onerror=f()>.png"
    for split in ("train", "val"):
        edit(data / f"annotations/{split}.json", lambda c: c["categories"][0].update(name=name))
    edit(data / "annotations/val.json", lambda c: c["images"][0].update(file_name=file))
    (data / "images/val_0001.png").rename(data / "images" / file)
    main(
        ["train", SMALL, f"--data={data}", f"--work-dir={tmp_path / 'run'}", "--epochs=1", *options]
    )
    page = Page((tmp_path / "run/report.html").read_text("utf-8"))
    assert {name, file, "Training loss", "Validation AP", "Precision at IoU 0.5", "3.5+"} <= set(
        page.texts
    )
    assert not {"script", "img", "link"} & page.tags
    assert not {"src", "href", "onerror"} & page.attributes
    assert Detector(tmp_path / "run/best.pth").classes[0] == name
