"""Each family through `train` and `test --tta`. As a script, this is one rank of such a run."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch
from mmengine.dist import barrier, is_main_process
from mmengine.registry import RUNNERS
from support import FAMILIES, ROOT, launch, quick_run

from mmdet_matrixnets.cli import test, train
from mmdet_matrixnets.cli.common import parse_verb
from mmdet_matrixnets.engine import runner


def run(data, root, epochs=1):
    for name in FAMILIES:
        for precision, amp in (("fp32", []), ("amp", ["--amp"])):
            work_dir = root / f"{name}-{precision}"
            shared = [f"--data={data}", f"--work-dir={work_dir}", *amp, *quick_run(name)]
            RUNNERS.build(
                train.configure(parse_verb(train, name, f"--epochs={epochs}", *shared))
            ).train()
            barrier()
            args = parse_verb(test, name, str(work_dir / "best.pth"), "--tta", *shared)
            figures = RUNNERS.build(test.configure(args)).test()
            if is_main_process():
                (work_dir / "tta.json").write_text(json.dumps(figures))


def check(root):
    for name in FAMILIES:
        for precision in ("fp32", "amp"):
            work_dir = root / f"{name}-{precision}"
            state = torch.load((work_dir / "last_checkpoint").read_text())
            assert all(value.isfinite().all() for value in state["state_dict"].values())
            assert any(each["exp_avg"].any() for each in state["optimizer"]["state"].values())
            figures = json.loads((work_dir / "tta.json").read_text())
            assert figures["coco/bbox_mAP_3.5+"] >= 0
            assert ("coco/segm_mAP_3.5+" in figures) == ("mask" in name)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_on_one_gpu(scenes, tmp_path):
    run(scenes, tmp_path, epochs=10)  # The loss scale skips the first steps.
    check(tmp_path)


def test_in_two_ranks(scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    launch("launch.sh", "2", "../tests/cli/test_families.py", str(scenes), str(tmp_path))
    check(tmp_path)


if __name__ == "__main__":
    # The models are small enough for a CPU that has to emulate bfloat16.
    runner.has_fast_amp = lambda device: True
    run(*map(Path, sys.argv[1:]))
