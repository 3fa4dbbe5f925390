"""Label a few images, train, pre-label the rest, and train on those labels.

Run it as ``python examples/label_and_retrain.py LABELLED_FOLDER NEW_IMAGES VIDEO``.
"""

import sys
from pathlib import Path
from typing import Any

from mmdet_matrixnets import Detector, evaluate, train


def main(labelled: Path, new_images: Path, video: Path, out: Path, **options: Any) -> None:
    run = train(data=labelled, work_dir=out / "first", seed=0, **options)
    figures = evaluate(run.best)
    print(f"AP50 is {figures['coco/bbox_mAP_50']:.2f}; see {run.report}")

    detector = Detector(run.best)
    batch = detector(sorted(new_images.iterdir())[:4])
    print(f"The first image has {batch[0].names}")
    batch[0].plot().save(out / "first_image.jpg")
    for found in detector.stream(video):
        print(f"Frame {found.origin.frame} has {len(found)} objects")

    # At this point you would correct the labels, in any tool that reads YOLO's format.
    detector.predict(new_images, out / "prelabelled", format="yolo")
    run = train(data=out / "prelabelled", work_dir=out / "second", load_from=run.best, **options)
    print(f"The new weights are in {run.best}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), out=Path("work_dirs/example"))
