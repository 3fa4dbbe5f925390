"""The labelled images on which a graph is calibrated and scored."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from ..checkpoints.reading import read_checkpoint
from ..datasets.coco_file import CocoFile, read_coco
from ..datasets.folder import Folder
from ..datasets.split import Split
from ..errors import InputError
from ..evaluation.coco_scores import score_detections
from ..progress import ProgressBar
from ..recipes.saved_runs import data_of_run
from ..results import Detections, label_formats


class Samples(NamedTuple):
    """Annotations, and the file of each of their images."""

    coco: CocoFile
    paths: Sequence[Path]
    # It keeps alive the images that were unpacked from label files.
    split: Split | None = None

    @classmethod
    def of(cls, split: Split) -> Self:
        return cls(
            split.coco, [split.image_folder / i["file_name"] for i in split.coco.images], split
        )

    def at_most(self, count: int) -> Self:
        """Take images that are spread evenly over the list."""
        total = len(self.paths)
        rows = [row * total // min(count, total) for row in range(min(count, total))]
        images = [self.coco.images[row] for row in rows]
        ids = {image["id"] for image in images}
        entries = [entry for entry in self.coco.annotations if entry["image_id"] in ids]
        coco = dataclasses.replace(self.coco, images=images, annotations=entries)
        return self._replace(coco=coco, paths=[self.paths[row] for row in rows])

    def average_precision(self, detect: Callable[[Path], Detections]) -> dict[str, float]:
        """Return COCO's AP in percent, of "bbox", and of "segm" if both sides have masks.

        Classes are matched by name.
        """
        ids, entries = self.coco.category_ids, []
        paths = ProgressBar(self.paths, unit="image", leave=False, disable=None)
        for image, path in zip(self.coco.images, paths, strict=True):
            found = detect(path).filter(classes=ids)
            found.category_ids = [ids[name] for name in found.names]
            entries += label_formats.coco(found, image["id"])
        caps = 1, 10, max(100, 2 * self.coco.most_boxes("image_id", "category_id"))
        ious = np.linspace(0.5, 0.95, 10).tolist()
        sides = entries, self.coco.annotations
        has_masks = all(side and all(each.get("segmentation") for each in side) for side in sides)
        scores = {
            kind: score_detections(self.coco, entries, list(ids.values()), kind, ious, caps)
            for kind in ["bbox", *["segm"] * has_masks]
        }
        return {kind: 100 * each.average_precision()["mAP"] for kind, each in scores.items()}


def training_and_validation(checkpoint: str | Path, data: str | Path | None) -> list[Samples]:
    """Return those splits of a folder, or else of the run that wrote the checkpoint."""
    if data is not None:
        folder = Folder(Path(data))
        return [Samples.of(folder.require(name)) for name in ("train", "val")]
    text, splits = read_checkpoint(checkpoint)["meta"].get("cfg"), []
    if not text:
        raise InputError("the checkpoint does not say what it was trained on; pass --data DIR")
    for loader in ("train", "val"):
        paths = data_of_run(text, Path(checkpoint).parent, loader)[0]
        root = Path(paths.get("data_root") or "")
        coco = read_coco(root / paths["ann_file"])
        place = root / paths.get("data_prefix", {}).get("img", "")
        splits.append(Samples(coco, [place / image["file_name"] for image in coco.images]))
    return splits
