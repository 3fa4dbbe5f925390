"""Train each family for an epoch and test it with --tta, in whatever processes run this file.

Usage: every_family.py DATA WORK_DIR
"""

import json
import sys
from pathlib import Path

from mmengine.dist import barrier, is_main_process
from mmengine.registry import RUNNERS
from support import FAMILIES, quick_run

from mmdet_matrixnets.cli import test, train
from mmdet_matrixnets.cli.common import parse_verb
from mmdet_matrixnets.engine import runner


def run(data, root):
    # The models are small enough for a CPU that has to emulate bfloat16.
    runner.cpu_has_bf16 = lambda: True
    for name in FAMILIES:
        for precision, amp in (("fp32", []), ("amp", ["--amp"])):
            work_dir = root / f"{name}-{precision}"
            shared = [f"--data={data}", f"--work-dir={work_dir}", *amp, *quick_run(name)]
            RUNNERS.build(train.configure(parse_verb(train, name, "--epochs=1", *shared))).train()
            barrier()
            args = parse_verb(test, name, str(work_dir / "best.pth"), "--tta", *shared)
            figures = RUNNERS.build(test.configure(args)).test()
            if is_main_process():
                (work_dir / "tta.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    run(*map(Path, sys.argv[1:]))
