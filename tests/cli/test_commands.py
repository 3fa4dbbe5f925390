import json
import shutil

import huggingface_hub
import pytest
import torch
from safetensors.torch import save_file
from support import SMALL, TINY, build_model
from torch.testing import assert_close

from mmdet_matrixnets.cli import main, test, train
from mmdet_matrixnets.cli.common import open_runner, parse_verb
from mmdet_matrixnets.engine import runner as runner_module
from mmdet_matrixnets.engine.fit_check import check_fits


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.fixture
def data(scenes, tmp_path):
    """A copy of the scenes that a test may change."""
    return shutil.copytree(scenes, tmp_path / "data")


@pytest.fixture
def evaluate(trained, options, tmp_path):
    def run(data, *extra):
        shared = [SMALL, str(trained / "best.pth"), f"--data={data}", f"--work-dir={tmp_path}"]
        return test.run(parse_verb(test, *shared, *options, *extra))

    return run


def test_testing_repeats_the_figures_of_the_best_validation(trained, scenes, evaluate, tmp_path):
    figures = evaluate(scenes, "--eval", "bbox", "segm", f"--show-dir={tmp_path / 'shown'}")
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

    evaluate(data, "--format-only")
    labelled = json.loads((tmp_path / "results.bbox.json").read_text())
    edit(shutil.copy(data / "annotations/val.json", data / "annotations/test.json"), renumber)
    assert not any("coco" in key for key in evaluate(data, "--format-only"))
    results = json.loads((tmp_path / "results.bbox.json").read_text())
    assert results
    assert results == [entry | {"category_id": 10 * entry["category_id"]} for entry in labelled]


def test_a_checkpoint_that_does_not_fit_is_refused(data, evaluate):
    with pytest.raises(ValueError, match=r"does not fit.*bbox_head"):
        evaluate(data, "model.bbox_head.feat_channels=16")
    with pytest.raises(ValueError, match="another layout"):
        evaluate(data, "model.layout.base_range=(16,32)")
    for split in ("train", "val"):
        edit(data / f"annotations/{split}.json", lambda c: c["categories"][0].update(name="rod"))
    with pytest.raises(ValueError, match=r"trained on 3 classes \('beam'.*has 3 classes \('rod'"):
        evaluate(data)


def test_resuming_continues_and_downloads_nothing(trained, scenes, options, tmp_path, monkeypatch):
    def resume(name, epochs):
        args = [f"--data={scenes}", f"--work-dir={tmp_path}", f"--resume={trained / name}"]
        cfg = train.configure(parse_verb(train, SMALL, *args, f"--epochs={epochs}", *options))
        cfg.model.backbone.init_cfg = {"type": "Pretrained", "checkpoint": "hf://owner/model"}
        with open_runner(cfg) as runner:
            runner.train()

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", pytest.fail)
    with pytest.raises(ValueError, match="no optimiser"):
        resume("best.pth", 40)
    with pytest.raises(ValueError, match="max_epochs=40, not 60"):
        resume("epoch_20.pth", 60)
    resume("epoch_20.pth", 40)
    assert [path.name for path in tmp_path.glob("epoch_*")] == ["epoch_40.pth"]
    resumed, whole = (torch.load(run / "epoch_40.pth")["optimizer"] for run in (tmp_path, trained))
    assert resumed["state"][0]["step"] == 40 * 2
    assert resumed["param_groups"][0]["lr"] == whole["param_groups"][0]["lr"]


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

    subset = evaluate(data, "test_dataloader.dataset.indices=1")
    edit(data / "annotations/val.json", keep_first)
    assert subset["coco/bbox_mAP"] == evaluate(data)["coco/bbox_mAP"] > 0


def test_a_deeper_backbone_does_not_fit():
    deeper = build_model(options=TINY | {"model.backbone.depth": 34})
    with pytest.raises(ValueError, match=r"surplus.*backbone\.layer1\.2"):
        check_fits(deeper.state_dict(), build_model(), None)


def test_a_new_run_keeps_the_checkpoints_of_an_earlier_one(trained, scenes, options, tmp_path):
    work_dir = shutil.copytree(trained, tmp_path / "run")
    main(["train", SMALL, f"--data={scenes}", f"--work-dir={work_dir}", "--epochs=1", *options])
    (kept,) = work_dir.glob("before_*")
    for name in ("best.pth", "epoch_20.pth", "epoch_40.pth", "metrics.json", f"{SMALL}.py"):
        assert (kept / name).read_bytes() == (trained / name).read_bytes()
    assert (work_dir / "best.pth").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="this is about CPUs")
@pytest.mark.parametrize(("native", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_amp_uses_bf16_where_the_cpu_has_it(native, dtype, scenes, options, tmp_path, monkeypatch):
    monkeypatch.setattr(runner_module, "cpu_has_bf16", lambda: native)
    args = [SMALL, f"--data={scenes}", f"--work-dir={tmp_path}", "--amp", *options]
    seen = set()

    def watch(runner):
        def record(module, inputs, maps):
            seen.add((module.training, maps[0].dtype))

        runner.model.neck.register_forward_hook(record)

    with open_runner(train.configure(parse_verb(train, *args, "--epochs=1"))) as runner:
        watch(runner)
        runner.train()
    assert (True, dtype) in seen
    seen.clear()
    cfg = test.configure(parse_verb(test, SMALL, str(tmp_path / "best.pth"), *args[1:]))
    with open_runner(cfg) as runner:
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


def test_crowded_data_raises_the_limits(data):
    def crowd(content):
        content["annotations"] = content["annotations"][:1] * 400

    def configure():
        return train.configure(parse_verb(train, "xcornernet_r50_x19", f"--data={data}"))

    assert configure().model.test_cfg.peaks_per_layer == 50
    edit(data / "annotations/val.json", crowd)
    cfg = configure()
    limits = ("peaks_per_layer", "pairs_per_layer", "max_candidates", "max_per_img")
    assert all(cfg.model.test_cfg[name] >= 800 for name in limits)
    assert cfg.val_evaluator.proposal_nums[-1] >= 400


def test_epochs_stretch_a_schedule_in_iterations(scenes):
    cfg = train.configure(
        parse_verb(train, "xcornernet_r50_x19", f"--data={scenes}", "--epochs=21")
    )
    assert cfg.train_cfg.max_iters == 21 * 8 // 3
    assert cfg.param_scheduler[0].milestones == [40]


@pytest.mark.parametrize(("epochs", "warm_up"), [(1, 2), (100, 20), (9000, 500)])
def test_a_warm_up_shrinks_with_the_run_but_still_ends(scenes, epochs, warm_up):
    args = parse_verb(train, "xretinanet_r50_x19", f"--data={scenes}", f"--epochs={epochs}")
    assert train.configure(args).param_scheduler[0].end == warm_up


def test_small_images_are_brought_to_the_size_that_the_paper_crops_from(scenes):
    cfg = train.configure(parse_verb(train, "xcornernet_r50_x19", f"--data={scenes}"))
    resize, crop = cfg.train_dataloader.dataset.pipeline[3:5]
    assert (resize.scale, crop.type) == ((640, 640), "RandomSquareCrop")


def test_a_stock_model_trains_on_a_folder_and_gets_ratio_ap(scenes, options, tmp_path):
    quick = [option for option in options if not option.startswith("model.")]
    model = [f"model.{o}" for o in ("backbone.init_cfg=None", "bbox_head.stacked_convs=1")]
    cfg = train.configure(
        parse_verb(
            train,
            "mmdet::retinanet/retinanet_r18_fpn_1x_coco.py",
            *(f"--data={scenes}", f"--work-dir={tmp_path}", "--epochs=1", *quick, *model),
        )
    )
    for loader in (cfg.train_dataloader, cfg.val_dataloader):
        next(step for step in loader.dataset.pipeline if step.type == "Resize").scale = (64, 64)
    with open_runner(cfg) as runner:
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
