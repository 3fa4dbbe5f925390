"""Run the automatic recipe on generated strips, and find their scratches in one piece."""

from pathlib import Path

from ..datasets.generated import write_generated
from ..datasets.strips import STRIP_CLASSES, draw_strip
from .testing import evaluate
from .training import train

_STRIPS = {"train": 24, "val": 2, "test": 6}
_EPOCHS = 5


def demo(work_dir: str | Path = "work_dirs/demo") -> dict[str, float]:
    """Run ``matrixnets demo``, and return the figures on the unseen strips."""
    data, pictures = Path(work_dir, "scenes"), Path(work_dir, "pictures")
    print(f"Drawing {sum(_STRIPS.values())} strips of 8,192 x 512 pixels in {data}")
    write_generated(data, _STRIPS, STRIP_CLASSES, draw_strip)
    run = train(data=data, work_dir=work_dir, epochs=_EPOCHS, seed=0)
    figures = evaluate(str(run.best), data=data, split="test", show_dir=pictures)
    print(
        f"\nOn {_STRIPS['test']} unseen strips: AP50 {figures['coco/bbox_mAP_50']:.3f}, "
        f"AP {figures['coco/bbox_mAP']:.3f}.\n"
        f"Pictures of the truth and the detections: {pictures}\n"
        f"The report on the training: {run.report}"
    )
    return figures
