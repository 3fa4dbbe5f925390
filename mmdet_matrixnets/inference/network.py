"""A checkpoint as a PyTorch model that takes images."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm

from .. import models  # noqa: F401
from ..checkpoints.embedded_config import read_embedded_config
from ..checkpoints.fit_check import check_fits
from ..checkpoints.reading import read_checkpoint, trained_classes, trained_pixel_range
from ..checkpoints.schemes import with_plain_loading
from ..compat.allocator import release_freed_memory, reuse_freed_memory
from ..compat.imports import importing_the_stack
from ..compat.precision import amp_dtype, has_fast_amp
from ..compat.registries import mmdet_scope
from ..config import innermost, load_config, set_num_classes
from ..datasets.scaling import at_scale
from ..errors import InputError
from ..models.roi_heads.box_masks import keep_masks_in_boxes
from ..models.speedups import prepare_for_inference
from ..models.streaming import limit_whole_inputs
from .batching import batches_by_shape
from .preparation import Preparation
from .selection import Selection

_COCO_IDS = [id_ for id_ in range(1, 91) if id_ not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
# A CPU gains from a batch only while the maps fit its caches.
_PIXELS_PER_BATCH = (1 << 19, 1 << 23)  # On a CPU, and on a GPU.
# An image with more pixels frees too much to keep, and takes too long to gain from it.
_MAX_PIXELS_TO_KEEP_MEMORY = 1 << 23


class Network:
    """Loads a checkpoint without running code from it. :class:`Detector` describes the rest."""

    def __init__(
        self,
        checkpoint: str | Path,
        config: str | Path | None,
        device: str | torch.device | None,
        amp: bool,
        scale: float | None,
    ) -> None:
        try:
            self.device = torch.empty(0, device=device or get_device()).device
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"cannot use the device {device!r}: {error}") from None
        self.source, state = checkpoint, read_checkpoint(checkpoint)
        meta = state["meta"]
        self.classes = trained_classes(state)
        if not self.classes:
            raise InputError(f"{checkpoint} does not name its classes in meta['dataset_meta']")
        stated = (meta.get("dataset_meta") or {}).get("category_ids")
        self.category_ids = tuple(stated or _usual_ids(self.classes))
        self.pixel_range = trained_pixel_range(state)
        self.score_thr: float | None = meta.get("score_thr")
        self.input_size = meta.get("input_size") if scale is None else None
        scale = meta.get("scale") if scale is None else scale
        with mmdet_scope():
            model_cfg, pipeline = _settings(state, config)
            set_num_classes(model_cfg, len(self.classes))
            model = revert_sync_batchnorm(MODELS.build(with_plain_loading(model_cfg)))
            self.prepare = Preparation(pipeline if scale is None else at_scale(pipeline, scale))
        check_fits(state, model, None)
        model.load_state_dict(state["state_dict"], strict=False)
        prepare_for_inference(model)
        keep_masks_in_boxes(model)
        limit_whole_inputs(model)
        self.model = model.to(self.device)
        self._amp = amp and has_fast_amp(self.device)
        self._lock = threading.Lock()
        if self.device.type == "cpu":
            reuse_freed_memory(self)

    def __call__(self, images: Sequence[np.ndarray], selection: Selection) -> list[tuple]:
        """Return the boxes, scores, labels and masks, or None, of each array of BGR bytes."""
        results: list[Any] = [None] * len(images)
        prepared = list(map(self.prepare, images))
        shapes = [each["inputs"].shape for each in prepared]
        with (
            self._lock,
            self._suppressing_at(selection.iou),
            torch.no_grad(),
            torch.autocast(self.device.type, amp_dtype(self.device), enabled=self._amp),
        ):
            for rows in batches_by_shape(shapes, self._batch_size):
                batch = {key: [prepared[row][key] for row in rows] for key in prepared[0]}
                for row, sample in zip(rows, self.model.test_step(batch), strict=True):
                    results[row] = _arrays(sample.pred_instances.cpu())
        if any(each["inputs"][0].numel() > _MAX_PIXELS_TO_KEEP_MEMORY for each in prepared):
            release_freed_memory()
        return results

    def _batch_size(self, shape: tuple[int, ...]) -> int:
        budget = _PIXELS_PER_BATCH[self.device.type != "cpu"]
        return max(budget // (shape[-2] * shape[-1]), 1)

    @contextlib.contextmanager
    def _suppressing_at(self, iou: float | None) -> Iterator[None]:
        """Make the head use ordinary NMS at an IoU, whatever it would use otherwise."""
        if iou is None:
            yield
            return
        head: Any = getattr(self.model, "roi_head", None) or getattr(self.model, "bbox_head", None)
        own = getattr(head, "test_cfg", None)
        cfg = getattr(head, "decoding", own) or {}
        if cfg.get("nms") is None:
            raise InputError("this model suppresses no boxes, so it has no IoU to set")
        head.test_cfg = ConfigDict({**cfg, "nms": {"type": "nms", "iou_threshold": iou}})
        try:
            yield
        finally:
            head.test_cfg = own


def _arrays(found: Any) -> tuple:
    masks = found.masks.numpy() if "masks" in found else None
    return found.bboxes.float().numpy(), found.scores.float().numpy(), found.labels.numpy(), masks


def _usual_ids(classes: tuple[str, ...]) -> Sequence[int]:
    with importing_the_stack():  # It is slow to import, and our checkpoints state their ids.
        from mmdet.datasets import CocoDataset

    return _COCO_IDS if classes == CocoDataset.METAINFO["classes"] else range(1, len(classes) + 1)


def _settings(state: dict, config: str | Path | None) -> tuple[Any, list[dict]]:
    if config:
        cfg = load_config(config)
        return cfg.model, innermost(cfg.test_dataloader.dataset).pipeline
    if "cfg" not in state["meta"]:
        raise InputError("the checkpoint carries no config; name the one that it fits, as --config")
    embedded = read_embedded_config(state["meta"]["cfg"])
    return embedded.model, embedded.pipeline
