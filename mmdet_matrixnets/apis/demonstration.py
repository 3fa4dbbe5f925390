"""Train and test a small model on generated scenes."""

from pathlib import Path

from ..datasets.scenes import write_scenes
from .testing import evaluate
from .training import train

_CONFIG = "xcornernet_r18_x19_small"
_SCENES = {"train": 400, "val": 20, "test": 60}
# The scenes are so small that worker processes would cost more than they save.
_SETTINGS = {
    f"{loader}_dataloader.{name}": value
    for loader in _SCENES
    for name, value in (("num_workers", 0), ("persistent_workers", False))
} | {"train_cfg.val_interval": 5}


def demo(work_dir: str | Path = "work_dirs/demo") -> dict[str, float]:
    """Run ``matrixnets demo``, and return the figures on the unseen scenes."""
    data, pictures = Path(work_dir, "scenes"), Path(work_dir, "pictures")
    print(f"Drawing {sum(_SCENES.values())} scenes in {data}")
    write_scenes(data, _SCENES)
    run = train(
        _CONFIG, data=data, work_dir=work_dir, epochs=5, seed=0, amp=True, cfg_options=_SETTINGS
    )
    figures = evaluate(str(run.best), data=data, split="test", show_dir=pictures)
    print(
        f"\nOn {_SCENES['test']} unseen scenes: AP50 {figures['coco/bbox_mAP_50']:.3f}, "
        f"AP {figures['coco/bbox_mAP']:.3f}.\n"
        f"Pictures, with the truth on the left and the detections on the right: {pictures}\n"
        f"The report on the training: {run.report}"
    )
    return figures
