"""The `_authors` configs against the recorded outputs of the authors' own networks."""

import json
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmdet.apis import inference_detector, init_detector
from support import sample
from torch.testing import assert_close

from mmdet_matrixnets.cli import main
from mmdet_matrixnets.config import load_config

DATA = Path(__file__).parents[1] / "data" / "authors_parity"
# The config, the names of the maps, and the authors' counts of parameters and candidates.
MODELS = {
    "corners": (
        "xcornernet_r50_x19_authors",
        ("tl_heat", "br_heat", "tl_offset", "br_offset", "tl_center", "br_center"),
        48_693_712,
        38,
    ),
    "centers": ("xcornernet_lite_r50_x19_authors", ("heat", "tl", "br"), 41_419_132, 300),
}


def draw(key, shape, gain, mean):
    noise = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape)
    if len(shape) >= 2:
        value = noise * gain * np.sqrt(2 / np.prod(shape[1:]))
    else:
        value = np.asarray(mean) + gain * noise
    return torch.tensor(value, dtype=torch.long if "num_batches" in key else torch.float32)


@pytest.fixture(scope="module", params=MODELS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def model(kind, tmp_path_factory):
    folder = tmp_path_factory.mktemp("authors")
    recipe = json.loads((DATA / f"{kind}_weights.json").read_text())
    weights = {key: draw(key, **entry) for key, entry in recipe.items()}
    # The published files are in the format of PyTorch 1.2.
    torch.save(weights, folder / "authors.pkl", _use_new_zipfile_serialization=False)
    main(["convert", str(folder / "authors.pkl"), str(folder / "ours.pth")])
    cfg = load_config(MODELS[kind][0])
    model = init_detector(cfg, str(folder / "ours.pth"), device="cpu")
    assert torch.load(folder / "ours.pth")["state_dict"].keys() == model.state_dict().keys()
    return model.requires_grad_(False)


@pytest.fixture(scope="module")
def maps(model):
    image = torch.from_numpy(cv2.imread(str(DATA / "input.png"))).permute(2, 0, 1)
    return model.extract_feat(model.data_preprocessor({"inputs": [image]})["inputs"])


@pytest.fixture(scope="module")
def expected(kind):
    return {
        key: torch.tensor(value) for key, value in np.load(DATA / f"{kind}_expected.npz").items()
    }


def test_parameter_count(kind, model):
    classifier, last_norm = 2048 * 1000 + 1000, 2 * 2048
    assert sum(p.numel() for p in model.parameters()) == MODELS[kind][2] - classifier - last_norm


def test_maps(kind, model, maps, expected):
    for name, outputs in zip(MODELS[kind][1], model.bbox_head(maps), strict=True):
        for (row, column), output in zip(model.layout.layers, outputs, strict=True):
            ours = output[0, :3].sigmoid() if "heat" in name else output[0]
            assert_close(ours, expected[f"{name}_{row}{column}"], atol=1e-4, rtol=0)


def test_candidates(kind, model, maps, expected, monkeypatch):
    monkeypatch.setitem(model.test_cfg, "nms", None)
    monkeypatch.setitem(model.test_cfg, "max_per_img", 1000)
    (result,) = model.bbox_head.predict(maps, [sample((384, 512))])
    assert len(result) == MODELS[kind][3]
    assert_close(result.scores, expected["scores"], atol=1e-4, rtol=0)
    assert_close(result.bboxes, expected["boxes"], atol=1e-2, rtol=0)
    assert result.labels.tolist() == expected["labels"].tolist()


def test_a_mirrored_image_gives_mirrored_detections(model, monkeypatch):
    monkeypatch.setitem(model.cfg.test_dataloader.dataset.pipeline[1], "long_side", 256)
    image = cv2.imread(str(DATA / "input.png"))
    straight = inference_detector(model, image).pred_instances
    mirrored = inference_detector(model, image[:, ::-1].copy()).pred_instances
    assert len(straight) > 5
    x1, y1, x2, y2 = mirrored.bboxes.T
    assert_close(straight.scores, mirrored.scores, atol=1e-4, rtol=0)
    # Merging weighs the two corners by their own scores, which a mirror does not exchange.
    assert_close(straight.bboxes, torch.stack([512 - x2, y1, 512 - x1, y2], 1), atol=2, rtol=0)
