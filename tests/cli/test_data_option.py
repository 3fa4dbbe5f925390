import json

import pytest
from support import SMALL, edit

from mmdet_matrixnets.cli import main
from mmdet_matrixnets.recipes.options import TrainingOptions
from mmdet_matrixnets.recipes.training import plan_training

STOCK = "mmdet::retinanet/retinanet_r18_fpn_1x_coco.py"


@pytest.fixture
def configure(data, tmp_path):
    def run(name, **options):
        shared = {"config": name, "data": data, "work_dir": tmp_path / "run"}
        plan = plan_training(TrainingOptions(**shared, **options))
        print(*plan.summary, sep="\n")
        return plan.cfg

    return run


def test_one_summary_says_what_was_left_out(data, configure, capsys):
    def spoil(content):
        content["annotations"][0]["bbox"][2] = 0
        content["annotations"][1]["bbox"][2] = 500
        content["categories"][0]["name"] = "\x1b[2J"

    (data / "annotations/val.json").unlink()
    edit(data / "annotations/train.json", spoil)
    before = {path: path.stat().st_mtime_ns for path in [data, *data.rglob("*")]}
    cfg = configure(SMALL)
    assert {path: path.stat().st_mtime_ns for path in [data, *data.rglob("*")]} == before
    summary = capsys.readouterr().out
    for part in (
        "train: 6 images",
        "val: 2 images",
        "without area were left out: 1",
        "clipped: 1",
        "seeded",
        r"\x1b[2J",
    ):
        assert part in summary
    with open(cfg.val_evaluator.ann_file) as file:
        assert len(json.load(file)["images"]) == 2


def test_a_truncated_image_stops_the_run_before_it_starts(data, tmp_path):
    path = data / "images/val_0002.png"
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(SystemExit, match=r"val_0002\.png cannot be read.*Replace it"):
        main(["train", SMALL, f"--data={data}", f"--work-dir={tmp_path / 'run'}"])
    assert not (tmp_path / "run").exists()


def test_crowded_data_raises_the_limits(data, configure):
    def crowd(content):
        content["annotations"] = [
            content["annotations"][0] | {"id": i, "bbox": [i % 20, i // 20, 9, 9]}
            for i in range(400)
        ]

    assert configure("xcornernet_r50_x19").model.test_cfg.peaks_per_layer == 50
    edit(data / "annotations/val.json", crowd)
    cfg = configure("xcornernet_r50_x19")
    limits = ("peaks_per_layer", "pairs_per_layer", "max_candidates", "max_per_img")
    assert all(cfg.model.test_cfg[name] >= 800 for name in limits)
    assert cfg.val_evaluator.proposal_nums[-1] >= 400


def test_a_stock_recipe_follows_the_data_and_the_processes(configure, monkeypatch):
    cfg = configure(STOCK)  # 8 images in batches of 2, where COCO has 12 epochs in batches of 16.
    assert cfg.train_cfg.max_epochs == 250
    assert (cfg.param_scheduler[0].end, cfg.param_scheduler[1].milestones) == (100, [167, 229])
    assert (cfg.train_cfg.val_interval, cfg.default_hooks.checkpoint.interval) == (50, 25)
    assert cfg.optim_wrapper.optimizer.lr == pytest.approx(0.01 * 2 / 16)
    assert cfg.train_dataloader.dataset.filter_cfg is None
    monkeypatch.setenv("WORLD_SIZE", "4")
    cfg = configure(STOCK, launcher="pytorch")
    assert (cfg.train_cfg.max_epochs, cfg.optim_wrapper.optimizer.lr) == (300, 0.01 * 8 / 16)
    assert configure(SMALL, launcher="pytorch").optim_wrapper.optimizer.lr == 2e-3


def test_options_override_what_the_data_set(configure):
    given = {"train_cfg.max_epochs": 7, "train_cfg.val_interval": 3}
    cfg = configure(STOCK, cfg_options=given | {"optim_wrapper.optimizer.lr": 0.5})
    assert (cfg.train_cfg.max_epochs, cfg.train_cfg.val_interval) == (7, 3)
    assert cfg.param_scheduler[1].milestones == [5, 6]
    assert cfg.optim_wrapper.optimizer.lr == 0.5


@pytest.mark.parametrize("name", ["train.json", "instances_train2017.json"])
def test_a_saved_config_is_not_scaled_again(configure, data, tmp_path, name):
    (data / "annotations/train.json").rename(data / "annotations" / name)
    first = configure("xcornernet_r50_x19")
    assert first.train_cfg.max_iters == 300 * 8 // 3
    first.dump(tmp_path / "saved.py")
    again = configure(str(tmp_path / "saved.py"))
    assert (again.train_cfg, again.optim_wrapper) == (first.train_cfg, first.optim_wrapper)


def test_epochs_stretch_a_schedule_in_iterations(configure):
    cfg = configure("xcornernet_r50_x19", epochs=21)
    assert cfg.train_cfg.max_iters == 21 * 8 // 3
    assert cfg.param_scheduler[0].milestones == [40]
    # Small images are brought to the size that the paper crops from.
    resize, crop = cfg.train_dataloader.dataset.pipeline[3:5]
    assert (resize.scale, crop.type) == ((640, 640), "RandomSquareCrop")


@pytest.mark.parametrize(("epochs", "warm_up"), [(1, 2), (100, 20), (9000, 500)])
def test_a_warm_up_shrinks_with_the_run_but_still_ends(configure, epochs, warm_up):
    assert configure("xretinanet_r50_x19", epochs=epochs).param_scheduler[0].end == warm_up
