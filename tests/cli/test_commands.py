import json
import shutil

import huggingface_hub
import pytest
import torch
from safetensors.torch import save_file
from support import SMALL, TINY, build_model, edit
from torch.testing import assert_close

import mmdet_matrixnets
from mmdet_matrixnets.cli import main
from mmdet_matrixnets.engine import amp
from mmdet_matrixnets.recipes.options import EvaluationOptions, TrainingOptions
from mmdet_matrixnets.recipes.plan import open_runner
from mmdet_matrixnets.recipes.testing import plan_evaluation
from mmdet_matrixnets.recipes.training import plan_training


@pytest.fixture
def evaluate(trained, settings, tmp_path):
    def run(data, changes=(), **options):
        shared = {"config": SMALL, "work_dir": tmp_path, "cfg_options": settings | dict(changes)}
        return mmdet_matrixnets.evaluate(trained / "best.pth", data=data, **shared, **options)

    return run


def test_testing_repeats_the_figures_of_the_best_validation(trained, scenes, evaluate, tmp_path):
    figures = evaluate(scenes, metrics=["bbox", "segm"], show_dir=tmp_path / "shown")
    recorded = json.loads((trained / "metrics.json").read_text())
    assert recorded["coco/bbox_mAP_50"] > 0
    assert {key: figures[key] for key in recorded} == recorded
    assert {"coco/bbox_mAP_3.5+", "coco/beam_precision"} <= recorded.keys()
    assert not list(tmp_path.glob("*.py"))
    assert len(list((tmp_path / "shown").glob("val_*.png"))) == 3


def test_an_unlabelled_split_is_written_with_the_data_sets_own_ids(data, evaluate, tmp_path):
    def renumber(content):
        del content["annotations"]
        content["categories"] = [c | {"id": 10 * c["id"]} for c in content["categories"][::-1]]

    evaluate(data, format_only=True)
    labelled = json.loads((tmp_path / "results.bbox.json").read_text())
    edit(shutil.copy(data / "annotations/val.json", data / "annotations/test.json"), renumber)
    assert not any("coco" in key for key in evaluate(data, format_only=True))
    results = json.loads((tmp_path / "results.bbox.json").read_text())
    assert results
    assert results == [entry | {"category_id": 10 * entry["category_id"]} for entry in labelled]


def test_a_checkpoint_that_does_not_fit_is_refused(data, evaluate):
    with pytest.raises(ValueError, match=r"does not fit.*bbox_head"):
        evaluate(data, {"model.bbox_head.feat_channels": 16})
    with pytest.raises(ValueError, match="another layout"):
        evaluate(data, {"model.layout.base_range": (16, 32)})
    for split in ("train", "val"):
        edit(data / f"annotations/{split}.json", lambda c: c["categories"][0].update(name="rod"))
    with pytest.raises(ValueError, match=r"trained on 3 classes \('beam'.*has 3 classes \('rod'"):
        evaluate(data)


def test_testing_needs_no_training_images_but_the_labelled_sizes(data, evaluate):
    for path in data.glob("images/train_*"):
        path.unlink()
    assert evaluate(data)["coco/bbox_mAP_50"] > 0
    edit(data / "annotations/val.json", lambda content: content["images"][1].update(width=128))
    with pytest.raises(ValueError, match=r"val_0002\.png is 64 x 64 .* says 128 x 64"):
        evaluate(data)


def test_images_that_are_left_out_do_not_count_as_missed(data, evaluate):
    def keep_first(content):
        del content["images"][1:]
        content["annotations"] = [e for e in content["annotations"] if e["image_id"] == 1]

    subset = evaluate(data, {"test_dataloader.dataset.indices": 1})
    edit(data / "annotations/val.json", keep_first)
    assert subset["coco/bbox_mAP"] == evaluate(data)["coco/bbox_mAP"] > 0


@pytest.mark.skipif(torch.cuda.is_available(), reason="this is about CPUs")
@pytest.mark.parametrize(("native", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_amp_uses_bf16_where_the_cpu_has_it(native, dtype, scenes, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(amp, "has_fast_amp", lambda device: native)
    shared = {"config": SMALL, "data": scenes, "work_dir": tmp_path, "cfg_options": settings}
    seen = set()

    def watch(runner):
        def record(module, inputs, maps):
            seen.add((module.training, maps[0].dtype))

        runner.model.neck.register_forward_hook(record)

    with open_runner(plan_training(TrainingOptions(amp=True, epochs=1, **shared))) as runner:
        watch(runner)
        runner.train()
    assert (True, dtype) in seen
    seen.clear()
    options = EvaluationOptions(checkpoint=tmp_path / "best.pth", amp=True, **shared)
    with open_runner(plan_evaluation(options)) as runner:
        watch(runner)
        runner.test()
    assert seen == {(False, dtype)}


@pytest.mark.parametrize("source", ["hub", "file"])
def test_backbone_weights_load_from_safetensors(source, tmp_path, monkeypatch):
    weights = {k: v.contiguous() for k, v in build_model().backbone.state_dict().items()}
    path = tmp_path / "model.safetensors"
    save_file(weights | {"fc.weight": torch.zeros(1)}, path)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_: str(path))
    init = {"type": "Pretrained", "checkpoint": "hf://a/b" if source == "hub" else str(path)}
    model = build_model(options=TINY | {"model.backbone.init_cfg": init})
    assert_close(dict(model.backbone.state_dict()), weights)


def test_a_stock_model_trains_on_a_folder_and_gets_ratio_ap(scenes, settings, tmp_path):
    quick = {key: value for key, value in settings.items() if not key.startswith("model.")}
    quick |= {"model.backbone.init_cfg": None, "model.bbox_head.stacked_convs": 1}
    stock = "mmdet::retinanet/retinanet_r18_fpn_1x_coco.py"
    plan = plan_training(
        TrainingOptions(config=stock, data=scenes, work_dir=tmp_path, epochs=1, cfg_options=quick)
    )
    for loader in (plan.cfg.train_dataloader, plan.cfg.val_dataloader):
        next(step for step in loader.dataset.pipeline if step.type == "Resize").scale = (64, 64)
    with open_runner(plan) as runner:
        runner.train()
        assert runner.model.bbox_head.num_classes == 3
    assert "coco/bbox_mAP_3.5+" in json.loads((tmp_path / "metrics.json").read_text())


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["train", "xcornernet"], "nor one of: .*xcornernet_r50_x19"),
        (["train", SMALL, "--data=nowhere"], "nowhere is not a folder"),
        (["train", SMALL, "--epochs=0"], "at least 1"),
        (["train", SMALL, "--cfg-options", "model.backbone.init_cfg=None"], "pass --data DIR"),
        (["convert", __file__, "out.pth"], "not a whole file of plain PyTorch weights"),
    ],
)
def test_mistakes_end_with_a_message(argv, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=message):
        main(argv)
