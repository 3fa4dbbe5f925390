"""``train --data DIR`` without a config."""

import json
import re

import numpy as np
import pytest
import torch
from PIL import Image
from support import ALIGNED, SMALL, cut_corners, quick_settings
from torch.testing import assert_close

from mmdet_matrixnets import Detector, InputError, evaluate, train
from mmdet_matrixnets.config import load_config
from mmdet_matrixnets.datasets.folder import Folder
from mmdet_matrixnets.engine import timed_loop
from mmdet_matrixnets.engine.hooks import HistoryHook
from mmdet_matrixnets.engine.muon import MuonAdamW
from mmdet_matrixnets.export import export_onnx
from mmdet_matrixnets.recipes.model_choice import choose_model
from mmdet_matrixnets.recipes.options import TrainingOptions
from mmdet_matrixnets.recipes.training import plan_training

QUICK = quick_settings(ALIGNED) | {
    "model.neck.pyramid.out_channels": 16,
    "model.neck.channels": 16,
    "model.bbox_head.in_channels": 16,
    "optim_wrapper.optimizer.lr": 0.01,
    "train_dataloader.batch_size": 4,
}


def planned(root, images, **options):
    """Plan a run on images that are given as ((height, width), [(box height, box width), ...])."""
    content = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "a"}]}
    for id_, ((height, width), boxes) in enumerate(images * 3):
        Image.new("L", (width, height)).save(root / f"{id_}.png")
        content["images"].append({"id": id_, "file_name": f"{id_}.png"})
        for x, (h, w) in enumerate(boxes):
            content["annotations"].append({"image_id": id_, "category_id": 1, "bbox": [x, 0, w, h]})
    (root / "all.json").write_text(json.dumps(content))
    return plan_training(TrainingOptions(data=root, work_dir=root / "run", **options)).cfg


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU gets larger crops")
class TestChoices:
    def test_strips_keep_their_detail_and_get_wide_crops_and_layers(self, tmp_path):
        cfg = planned(tmp_path, [((512, 8192), [(10, 10), (6, 400), (8, 6000)])], light=True)
        *_, resize, view, _ = cfg.train_dataloader.dataset.pipeline
        assert (resize.factor, view.size[0]) == (1, 64)
        assert view.size[1] >= 6000
        assert cfg.model.layout.base_range == (12, 24)
        assert {(1, 1), (1, 6), (1, 9)} <= set(cfg.model.layout.layers)
        assert (4, 1) not in cfg.model.layout.layers
        assert cfg.test_dataloader.dataset.pipeline[1] == resize

    @pytest.mark.parametrize(
        ("rare", "count", "ratios"),
        [((30, 200), 1, {1}), ((30, 200), 9, {1, 4, 8}), ((12, 900), 1, {1, 16, 32})],
    )
    def test_only_long_boxes_get_layers_off_the_diagonal(self, tmp_path, rare, count, ratios):
        images = [((256, 1024), [(40, 40), (40, 90), (90, 40)] * 80 + [rare] * count)]
        layers = planned(tmp_path, images, scale=1).model.layout.layers
        assert {2 ** abs(row - column) for row, column in layers} == ratios

    def test_photos_shrink_to_one_size_and_scans_keep_one_scale(self, tmp_path):
        for name, large_box, expected in (
            ("photos", (240, 240), {"type": "ScaleImage", "long_side": 512}),
            ("scans", (10, 60), {"type": "ScaleImage", "factor": 1.0}),
        ):
            (tmp_path / name).mkdir()
            small_box = (60, 60) if name == "photos" else (10, 60)
            images = [((600, 800), [small_box]), ((2400, 3200), [large_box])]
            assert planned(tmp_path / name, images).test_dataloader.dataset.pipeline[1] == expected

    def test_images_of_one_size_keep_one_scale_unless_they_are_in_colour(self, tmp_path, scenes):
        photos = plan_training(TrainingOptions(data=scenes, work_dir=tmp_path / "run")).cfg
        scans = planned(tmp_path, [((400, 400), [(10, 90)])])
        assert "long_side" in photos.test_dataloader.dataset.pipeline[1]
        assert scans.test_dataloader.dataset.pipeline[1] == {"type": "ScaleImage", "factor": 1}
        views = (cfg.train_dataloader.dataset.pipeline[3] for cfg in (photos, scans))
        assert [view.get("mosaic", 0) for view in views] == [0, 0.3]

    def test_large_images_that_overflow_the_cache_are_pooled(self, tmp_path, monkeypatch):
        images = [((3000, 4000), [(10, 10)])]
        assert "pool" not in planned(tmp_path, images).train_dataloader.sampler
        monkeypatch.setattr("mmdet_matrixnets.recipes.machine._MOST_CACHE_MB", 50)
        sampler = planned(tmp_path, images).train_dataloader.sampler
        assert (sampler.type, sampler.pool) == ("PoolSampler", 1)
        assert sampler.visits > 10

    def test_a_crop_stays_small_and_epochs_follow_the_batch(self, tmp_path):
        images = [((3000, 4000), [(2000, 2500), (14, 14), (14, 15)])]
        cfg, halved = (
            planned(tmp_path, images, epochs=10, cfg_options={"train_dataloader.batch_size": size})
            for size in (2, 1)
        )
        assert np.prod(cfg.train_dataloader.dataset.pipeline[3].size) < 700_000
        assert halved.train_cfg.max_iters == pytest.approx(2 * cfg.train_cfg.max_iters, abs=1)

    def test_few_colour_photographs_get_the_frozen_transformer(self, tmp_path, scenes):
        def backbone(**options):
            return plan_training(
                TrainingOptions(work_dir=tmp_path / "run", **options)
            ).cfg.model.backbone.type

        assert backbone(data=scenes) == "FrozenViTBackbone"
        assert backbone(data=scenes, light=True) == "TimmBackbone"
        assert planned(tmp_path, [((64, 64), [(20, 20)])]).model.backbone.type == "TimmBackbone"

    @pytest.mark.parametrize(("thickness", "resized"), [(20, (10, 16)), (12, (10, 12))])
    def test_a_transformer_gets_more_of_the_images_detail(self, tmp_path, thickness, resized):
        images = [((2048, 2048), [(thickness, 90)])]
        for name, expected in zip(("mnv4", "dinov2s"), resized, strict=True):
            cfg = planned(tmp_path, images, config=f"xaligned_{name}_x19")
            factor = cfg.test_dataloader.dataset.pipeline[1].factor
            assert factor * thickness == pytest.approx(expected, abs=0.1)

    @pytest.mark.parametrize(
        "name", ["r18_x19", "dinov2s_x19", "dinov2b_x19", "mnv4_x19", "mnv4_x19_light"]
    )
    def test_fine_tuning_keeps_the_checkpoints_model(self, scenes, name):
        cfg = load_config(f"xaligned_{name}")
        start = {"meta": {"cfg": cfg.pretty_text}, "state_dict": {}}
        options, splits = TrainingOptions(data=scenes), [Folder(scenes).require("train")]
        chosen, _ = choose_model(None, options, splits, start, "best.pth")
        assert (chosen.model.backbone, chosen.model.neck) == (cfg.model.backbone, cfg.model.neck)

    def test_the_clock_ends_a_run_unless_it_must_be_repeatable(self, tmp_path):
        def minutes(**options):
            return planned(tmp_path, [((64, 64), [(20, 20)])], **options).train_cfg.minutes

        assert [minutes(), minutes(minutes=2), minutes(seed=0), minutes(epochs=1)] == [
            30,
            2,
            None,
            None,
        ]


def test_minutes_are_refused_where_they_would_be_ignored(scenes, tmp_path):
    with pytest.raises(InputError, match="--minutes needs the automatic recipe"):
        train(SMALL, data=scenes, work_dir=tmp_path, minutes=1)


def test_a_timed_run_and_its_resume_share_the_minutes(scenes, tmp_path, monkeypatch):
    """On a clock of this test's own, where a step takes 2 seconds and a validation 3."""
    clock, rates, stop = [0.0], [], [33]

    def step(self, runner, **kwargs):
        clock[0] += 2
        rates.append(runner.optim_wrapper.optimizer.param_groups[0]["lr"])
        if runner.iter in stop:
            raise KeyboardInterrupt

    def validate(self, runner):
        clock[0] += 3

    fake = type("Time", (), {"monotonic": staticmethod(lambda: clock[0])})
    monkeypatch.setattr(timed_loop, "time", fake)
    monkeypatch.setattr("mmdet_matrixnets.apis.training.time", fake)
    monkeypatch.setattr(HistoryHook, "after_train_iter", step)
    monkeypatch.setattr(HistoryHook, "before_val", validate)
    changes = QUICK | {"default_hooks.checkpoint.interval": 30}
    shared = {"data": scenes, "work_dir": tmp_path, "cfg_options": changes}
    with pytest.raises(KeyboardInterrupt):
        train(ALIGNED, minutes=2.5, scale=1, flip=False, **shared)
    clock[0], lost = 1000, stop.clear() or 4
    train(ALIGNED, resume=True, **shared)
    assert 30 * 2 + clock[0] - 1000 == pytest.approx(150, rel=0.1)
    assert len(rates) - lost == int(
        re.search(r"(\d+)\.pth", (tmp_path / "last_checkpoint").read_text())[1]
    )
    saved = load_config(tmp_path / f"{ALIGNED}.py").train_dataloader.dataset.pipeline
    assert (saved[2].factor, saved[3].flip) == (1, 0)
    with pytest.raises(InputError, match="this run has ended"):
        train(ALIGNED, resume=True, minutes=9, **shared)
    assert max(rates) == 0.01
    assert rates[-1] < 0.0005


def test_it_learns_boxes_and_masks_and_exports_them(data, tmp_path):
    cut_corners(data)
    mask_head = {"model.mask_head.in_channels": 16, "model.mask_head.conv_out_channels": 16}
    still = {f"train_dataloader.dataset.pipeline.3.{key}": 1 for key in ("zoom", "stretch")}
    changes = QUICK | mask_head | still | {"train_cfg.max_iters": 200, "train_cfg.val_at": []}
    changes["model.layout.layers"] = [(1, 1), (1, 2), (2, 1)]
    run = train(
        ALIGNED, data=data, work_dir=tmp_path / "run", scale=1, flip=False, cfg_options=changes
    )
    assert run.metrics["coco/bbox_mAP_50"] > 0.8
    assert run.metrics["coco/segm_mAP_50"] > 0.5
    assert evaluate(run.best)["coco/segm_mAP_50"] == pytest.approx(
        run.metrics["coco/segm_mAP_50"], abs=0.1
    )
    detector, image = Detector(run.best, device="cpu"), data / "images/val_0001.png"
    found = detector(image)
    filled = found.masks.sum((1, 2)) / np.prod(found.boxes[:, 2:] - found.boxes[:, :2], 1)
    assert np.median(filled) == pytest.approx(0.5, abs=0.15)
    agreement = export_onnx(detector, tmp_path / "model.onnx", (96, 64), [image]).agreement
    assert agreement.matched >= len(found) > 0
    assert agreement.mask < 1e-3

    again = plan_training(TrainingOptions(data=data, work_dir=tmp_path / "b", load_from=run.best))
    assert again.cfg.model.layout.base_range == detector.model.layout.base_range == (12, 24)
    assert again.cfg.model.type == "MatrixMaskDetector"
    assert set(changes["model.layout.layers"]) <= set(again.cfg.model.layout.layers)


def test_muon_steps_as_pytorchs_does_and_adamw_likewise():
    ours = [torch.nn.Parameter(torch.randn(shape)) for shape in [(8, 4, 3, 3), (40, 8, 1, 1), (8,)]]
    theirs = [torch.nn.Parameter(each.detach().clone().reshape(len(each), -1)) for each in ours]
    shared = {"lr": 0.01, "weight_decay": 0.1}
    optimizers = [
        MuonAdamW([{"params": ours[:2], "muon": True}, {"params": ours[2:]}], **shared),
        torch.optim.Muon(theirs[:2], adjust_lr_fn="match_rms_adamw", **shared),
        torch.optim.AdamW(theirs[2:], **shared),
    ]
    for _ in range(3):
        for mine, other in zip(ours, theirs, strict=True):
            other.grad = torch.randn_like(other)
            mine.grad = other.grad.view_as(mine).clone()
        for optimizer in optimizers:
            optimizer.step()
    assert_close(
        [each.flatten() for each in ours], [each.flatten() for each in theirs], atol=5e-4, rtol=0
    )


def test_a_step_that_overflows_under_a_loss_scaler_is_skipped():
    weights = [torch.nn.Parameter(torch.ones(shape)) for shape in [(2, 2, 1, 1), (2,)]]
    groups = [{"params": weights[:1], "muon": True}, {"params": weights[1:]}]
    optimizer, scaler = MuonAdamW(groups, fused=True), torch.amp.GradScaler("cpu")
    scaler.scale(sum(each.sum() for each in weights) * 1e38).backward()
    scaler.step(optimizer)
    assert all(each.eq(1).all() for each in weights)


@pytest.mark.parametrize(("batch", "updates"), [(2, 8), (4, 10)])
def test_a_tiny_batch_stops_updating_the_norms_in_the_last_fifth(scenes, tmp_path, batch, updates):
    changes = QUICK | {"train_dataloader.batch_size": batch, "train_cfg.max_iters": 10}
    run = train(ALIGNED, data=scenes, work_dir=tmp_path, scale=1, cfg_options=changes)
    weights = torch.load(run.work_dir / "iter_10.pth")["state_dict"]
    assert weights["bbox_head.tower.0.bn.num_batches_tracked"] == updates
