"""Train a detector."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmengine.dist import barrier

from ..engine.work_dir import BEST, METRICS, REPORT
from ..recipes.options import TrainingOptions, detect_launcher
from ..recipes.plan import open_runner
from ..recipes.training import plan_training


@dataclass(frozen=True)
class Run:
    """A finished training run. One that never validated has no best weights, metrics or report.

    Attributes:
        work_dir: The folder with all of its files.
        best: The checkpoint with the best validation AP.
        metrics: That checkpoint's figures, such as ``coco/bbox_mAP``.
        report: The HTML page on the run.
    """

    work_dir: Path
    best: Path | None
    metrics: dict[str, float] = field(repr=False)
    report: Path | None


def train(
    config: str | Path | None = None,
    *,
    data: str | Path | None = None,
    work_dir: str | Path | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    light: bool = False,
    flip: bool = True,
    seed: int | None = None,
    scale: float | None = None,
    amp: bool = False,
    resume: bool | str | Path = False,
    load_from: str | Path | None = None,
    auto_scale_lr: bool = False,
    tensorboard: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
    launcher: str | None = None,
) -> Run:
    """Train, as ``matrixnets train`` does.

    Args:
        config: A file, or the name of a shipped config. Without one, the automatic recipe is used.
        data: A folder of images and labels, to which the config is fitted.
        work_dir: By default, a folder in ``work_dirs`` with the config's name, or else the data's.
        epochs: Stretch the schedule to this length.
        minutes: Fit the automatic recipe's whole run into this time.
        light: Train the automatic recipe's small model, for deployment on a CPU.
        flip: Whether training may mirror images. Turn it off for text, or for left and right.
        seed: Runs on a CPU with the same seed and number of threads are equal bit for bit,
            unless ``minutes`` ends them.
        scale: Resize every image by this factor, in place of the config's rule.
        amp: Use mixed precision. The automatic recipe does so wherever it pays.
        resume: Continue from this checkpoint or, if True, from the work directory's last.
        load_from: Start a new schedule from these weights. Classes are matched by name.
        auto_scale_lr: Scale the learning rate to the total batch.
        tensorboard: Also log to TensorBoard.
        cfg_options: Settings that override all else, such as ``{"model.layout.layers": 13}``.
        launcher: What started the processes: "none", "pytorch", "slurm" or "mpi".

    Raises:
        InputError: If a file or an option cannot be used. The message names the remedy.
    """
    options = TrainingOptions(
        config=config,
        data=data,
        work_dir=work_dir,
        epochs=epochs,
        minutes=minutes,
        light=light,
        flip=flip,
        seed=seed,
        scale=scale,
        amp=amp,
        resume=resume,
        load_from=load_from,
        auto_scale_lr=auto_scale_lr,
        tensorboard=tensorboard,
        cfg_options=cfg_options or {},
        launcher=launcher or detect_launcher(),
    )
    began, plan = time.monotonic(), plan_training(options)
    if plan.summary and options.rank == 0:
        print("\n".join(plan.summary), flush=True)
    with open_runner(plan) as runner:
        runner.began = began  # Reading the data counts towards the minutes.
        runner.train()
        barrier()
        folder = Path(plan.cfg.work_dir)
        if not (folder / METRICS).exists():
            return Run(folder, None, {}, None)
        runner.logger.info(f"The best weights are in {folder / BEST}, with {REPORT} beside them")
        metrics = json.loads((folder / METRICS).read_bytes())
        return Run(folder, folder / BEST, metrics, folder / REPORT)
