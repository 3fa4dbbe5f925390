"""Draw a test's detections beside the truth."""

import os
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mmdet.registry import HOOKS
from mmengine.dist import barrier
from mmengine.hooks import Hook

from ...datasets.images import read_image
from ...datasets.lazy_masks import LazyMasks
from ...files import OutputFolder
from ...results import Detections, drawing, sheets
from ...results.origin import Origin


@HOOKS.register_module()
class PicturesHook(Hook):
    """Write a picture of each test image, with the truth on the left if the pipeline loads it.

    Args:
        out_dir: Each picture has its image's name and subfolders within this one.
    """

    def __init__(self, out_dir: str) -> None:
        self._out = OutputFolder(out_dir, "--show-dir")
        self._score_thr = drawing.DEFAULT_SCORE_THR
        self._names: dict[str, str] = {}

    def after_load_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        self._score_thr = checkpoint["meta"].get("score_thr", self._score_thr)

    def before_test(self, runner: Any) -> None:
        dataset = runner.test_dataloader.dataset
        paths = [dataset.get_data_info(index)["img_path"] for index in range(len(dataset))]
        root = os.path.commonpath([Path(path).absolute().parent for path in paths])
        self._names = {
            path: drawing.picture_name(os.path.relpath(path, root), (".jpg", ".png"))
            for path in paths
        }
        self._out.require_free(self._names.values())
        barrier()

    def after_test_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        dataset = runner.test_dataloader.dataset
        classes = dataset.metainfo["classes"]
        for position, sample in enumerate(outputs, batch_idx * runner.test_dataloader.batch_size):
            # The sampler repeats some images, so that every process gets as many.
            if position * runner.world_size + runner.rank >= len(dataset):
                continue
            image = read_image(sample.img_path, dataset.metainfo.get("pixel_range"))
            found = _detections(sample.pred_instances, classes, image).filter(self._score_thr)
            truth = None
            if "bboxes" in sample.get("gt_instances", ()):
                truth = _detections(sample.gt_instances, classes, image)
            scene = sheets.picture(image, found, truth)
            name = self._names[sample.img_path]
            with self._out.writing(name, durable=False) as partial:
                partial.write_bytes(cv2.imencode(name[-4:], scene)[1].tobytes())


def _detections(instances: Any, classes: list[str], image: np.ndarray) -> Detections:
    instances = instances.cpu()
    boxes = getattr(instances.bboxes, "tensor", instances.bboxes).float().numpy()
    scores = instances.scores.float().numpy() if "scores" in instances else np.ones(len(boxes))
    masks = instances.get("masks")
    if isinstance(masks, LazyMasks):
        masks = masks.run_lengths()
    elif masks is not None:
        masks = masks.to_ndarray() if hasattr(masks, "to_ndarray") else masks.numpy()
    labels, origin = instances.labels.numpy(), Origin(image.shape[:2])
    return Detections.of_arrays(boxes, scores, labels, masks, classes, range(len(classes)), origin)
