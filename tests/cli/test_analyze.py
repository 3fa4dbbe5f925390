import json
import re

import pytest
from mmengine.config import Config
from PIL import Image

from mmdet_matrixnets.cli import main


def test_only_the_layers_that_get_boxes_are_kept(tmp_path, capsys):
    # Halved by the recipe, these are 16 x 16 and 16 x 90: the middle of columns 1 and 3 from 16 up.
    content = {
        "images": [{"id": 1, "file_name": "absent.png", "width": 1024, "height": 768}],
        "categories": [{"id": 1, "name": "rod"}],
        "annotations": [
            {"image_id": 1, "category_id": 1, "bbox": [0, y, width, 32]}
            for y, width in enumerate((32, 32, 180))
        ],
    }
    (tmp_path / "all.json").write_text(json.dumps(content))
    main(
        ["analyze", str(tmp_path), f"--out={tmp_path / 'out'}", "--config=xretinanet_r18_x19_small"]
    )
    text = capsys.readouterr().out
    assert "33.3% are above 3:1 (33.3% wide, 0.0% tall)" in text
    # Layers (1, 1) and (1, 3) have 64 x 64 and 64 x 16 cells; all 19 have 13,584.
    assert f"saves {1 - 5120 / 13584:.1%} of the head's" in text
    model = Config.fromfile(tmp_path / "out/xretinanet_r18_x19_small_fitted.py").model
    assert (model.layout.layers, model.layout.base_range) == ([(1, 1), (1, 3)], (16, 32))
    assert model.bbox_head.anchor_generator.scales == [2.667]
    assert Image.open(tmp_path / "out/boxes.png").width > 1000


def test_cocos_ratios(real_data, tmp_path, capsys):
    main(["analyze", str(real_data / "coco_eval/val2017_boxes"), f"--out={tmp_path}"])
    shares = re.findall(r"(\S+) are above (\S+)", capsys.readouterr().out)
    assert shares == [("58.9%", "1.5:1"), ("14.0%", "3:1")]


def test_strips_get_the_automatic_recipe_and_a_remedy_for_a_config(tmp_path, capsys):
    sides = [(6000, 6), *[(16, 16)] * 19]
    content = {
        "images": [{"id": 1, "file_name": "absent.png", "width": 8192, "height": 512}],
        "categories": [{"id": 1, "name": "flaw"}],
        "annotations": [
            {"image_id": 1, "category_id": 1, "bbox": [0, y, *size]} for y, size in enumerate(sides)
        ],
    }
    (tmp_path / "all.json").write_text(json.dumps(content))
    command = ["analyze", str(tmp_path), f"--out={tmp_path / 'out'}"]
    main(command)
    _, automatic, other, _ = capsys.readouterr().out.split("\n\n")
    assert "  5% of the boxes are under 8 pixels" in automatic
    assert automatic.endswith(f"matrixnets train --data {tmp_path}")
    assert "100% of the boxes are under 8 pixels" in other
    assert "--scale 0.5, which leaves 5%" in other
    assert "automatic recipe" in other
    assert (tmp_path / "out/xgfl_r18_x19_small_fitted.py").exists()

    main([*command, "--config=xgfl_r18_x19_small", "--scale=0.5"])
    text = capsys.readouterr().out
    assert "  5% of the boxes are under 8 pixels wide or high at this scale.\n" in text
    assert f"--data {tmp_path} --scale 0.5" in text


@pytest.mark.parametrize("area", [None, 2010**2])  # Roboflow states the area of the box.
def test_a_slanted_object_is_as_thick_as_its_mask(tmp_path, capsys, area):
    rod = [10, 0, 2010, 2000, 2000, 2010, 0, 10]  # It is 14 pixels wide.
    content = {
        "images": [{"id": 1, "file_name": "absent.png", "width": 4096, "height": 4096}],
        "categories": [{"id": 1, "name": "rod"}],
        "annotations": [{"image_id": 1, "category_id": 1, "segmentation": [rod], "area": area}],
    }
    (tmp_path / "all.json").write_text(json.dumps(content))
    main(["analyze", str(tmp_path), f"--out={tmp_path / 'out'}"])
    _, automatic, other, _ = capsys.readouterr().out.split("\n\n")
    assert "at least 14 pixels thick" in automatic
    assert "images are absent" in automatic
    assert "100% of the boxes are under 8 pixels" in other


@pytest.mark.parametrize(("val_has_masks", "choice"), [(True, "with"), (False, "without")])
def test_masks_are_promised_only_if_training_will_take_them(
    tmp_path, capsys, val_has_masks, choice
):
    for name, has_masks in (("train", True), ("val", val_has_masks)):
        entry = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 90, 90]}
        content = {
            "images": [{"id": 1, "file_name": f"{name}.png", "width": 256, "height": 256}],
            "categories": [{"id": 1, "name": "wedge"}],
            "annotations": [entry | {"segmentation": [[0, 0, 90, 0, 0, 90]] * has_masks}],
        }
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    main(["analyze", str(tmp_path), f"--out={tmp_path / 'out'}"])
    assert f"; {choice} masks" in capsys.readouterr().out
