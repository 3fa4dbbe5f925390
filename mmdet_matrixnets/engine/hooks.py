"""What a run leaves in its work directory."""

import json
from pathlib import Path

import numpy as np
from mmdet.registry import HOOKS
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmengine.utils import apply_to

from .fit_check import describe_layout

_RESULTS = ("best.pth", "epoch_*.pth", "iter_*.pth", "last_checkpoint", "metrics.json")


@HOOKS.register_module()
class WorkDirHook(Hook):
    """Keep the config, the best weights as ``best.pth``, and their figures as ``metrics.json``.

    A run that does not resume first moves an earlier run's results into a folder of their own.

    Args:
        key: The figure to maximise.
    """

    priority = "LOW"

    def __init__(self, key: str = "coco/bbox_mAP") -> None:
        self.key = key

    @master_only
    def before_train(self, runner: Runner) -> None:
        work_dir = Path(runner.work_dir)
        config = work_dir / Path(runner.cfg.filename or "config.py").name
        earlier = [path for pattern in _RESULTS for path in work_dir.glob(pattern)]
        earlier += [config] if config.exists() else []
        if earlier and runner.iter == 0:
            folder = work_dir / f"before_{runner.timestamp}"
            folder.mkdir()
            for path in earlier:
                path.rename(folder / path.name)
            runner.logger.info(f"Moved the results of an earlier run to {folder}")
        runner.cfg.dump(config)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        checkpoint["meta"]["layout"] = describe_layout(runner.model)
        # Without the history of logged losses and NumPy's scalars, a checkpoint is plain data,
        # which torch.load(weights_only=True) opens.
        checkpoint["message_hub"]["log_scalars"] = {}
        for key in checkpoint.keys() - {"state_dict"}:
            checkpoint[key] = apply_to(
                checkpoint[key], lambda x: isinstance(x, np.generic), np.generic.item
            )

    @master_only
    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        if not metrics or self.key not in metrics:
            return
        # The file, unlike the last checkpoint, knows of every validation before a resume.
        path = Path(runner.work_dir, "metrics.json")
        if path.exists() and json.loads(path.read_bytes()).get(self.key, -1) > metrics[self.key]:
            return
        runner.save_checkpoint(
            runner.work_dir,
            "best.pth",
            save_optimizer=False,
            save_param_scheduler=False,
            meta={"epoch": runner.epoch, "iter": runner.iter},
        )
        figures = {key: value for key, value in metrics.items() if "/" in key}
        path.write_text(json.dumps(figures, indent=2) + "\n")
