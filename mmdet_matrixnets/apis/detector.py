"""A trained model, ready for images."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmcv.transforms import Compose
from mmdet.datasets import CocoDataset
from mmdet.registry import MODELS
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DefaultScope

from ..checkpoints.embedded_config import read_embedded_config
from ..checkpoints.fit_check import check_fits
from ..checkpoints.reading import read_checkpoint, trained_classes, weights_only
from ..compat.allocator import reuse_freed_memory
from ..compat.precision import has_fast_amp
from ..config import innermost, load_config, set_num_classes
from ..datasets.images import check_size, read_image
from ..errors import InputError
from ..models.speedups import prepare_for_inference
from .detections import Detections
from .folder_prediction import predict_files

_COCO_IDS = [id_ for id_ in range(1, 91) if id_ not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


class Detector:
    """Load a checkpoint, without running code from it, and detect objects.

    Args:
        checkpoint: A file or a URL.
        config: Only for a checkpoint that carries none, or whose parts need importing.
        device: The GPU if there is one, by default.
        amp: Use fp16 on a GPU, or bfloat16 on a CPU that has it.

    Attributes:
        classes: The name of each label.
        category_ids: The id that the training data gave each label.
        pipeline: The transforms that an image goes through.
        input_size: The (height, width) that held every validation input, if that is known.
    """

    def __init__(
        self,
        checkpoint: str | Path,
        config: str | Path | None = None,
        device: str | torch.device | None = None,
        amp: bool = False,
    ) -> None:
        try:
            self.device = torch.empty(0, device=device or get_device()).device
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"cannot use the device {device!r}: {error}") from None
        state = read_checkpoint(checkpoint)
        model_cfg, pipeline = _settings(state, config)
        self.classes = trained_classes(state)
        if not self.classes:
            raise InputError(f"{checkpoint} does not name its classes in meta['dataset_meta']")
        is_coco = self.classes == CocoDataset.METAINFO["classes"]
        stated = (state["meta"].get("dataset_meta") or {}).get("category_ids")
        self.category_ids = tuple(
            stated or (_COCO_IDS if is_coco else range(1, len(self.classes) + 1))
        )
        self.input_size = state["meta"].get("input_size")
        set_num_classes(model_cfg, len(self.classes))
        with (
            DefaultScope.overwrite_default_scope("mmdet"),
            weights_only("a file that the config names"),
        ):
            model = revert_sync_batchnorm(MODELS.build(model_cfg))
            self.pipeline = Compose([step for step in pipeline if not _loads(step)])
        check_fits(state, model, None)
        model.load_state_dict(state["state_dict"], strict=False)
        prepare_for_inference(model)
        self.model = model.to(self.device)
        self._dtype = "float32" if pipeline[0].get("to_float32") else "uint8"
        self._amp = amp and has_fast_amp(self.device)
        if self.device.type == "cpu":
            reuse_freed_memory()

    def __call__(self, image: str | Path | np.ndarray, score_thr: float = 0.0) -> Detections:
        """Detect objects in a file, or in an (H, W, 3) array of BGR bytes as OpenCV reads them."""
        if not isinstance(image, np.ndarray):
            image = read_image(image)
        if image.ndim != 3 or image.shape[2] != 3 or image.dtype != np.uint8:
            raise InputError(f"an image must be (H, W, 3) uint8, not {image.shape} {image.dtype}")
        shape = image.shape[:2]
        check_size("the image", *shape[::-1])
        pixels = np.ascontiguousarray(image, self._dtype)
        data = self.pipeline(
            {"img": pixels, "img_shape": shape, "ori_shape": shape, "img_id": 0, "img_path": None}
        )
        with torch.no_grad(), torch.autocast(self.device.type, enabled=self._amp):
            (result,) = self.model.test_step({key: [value] for key, value in data.items()})
        found = result.pred_instances
        order = found.scores.argsort(descending=True, stable=True)
        found = found[order[found.scores[order] >= score_thr]].cpu()
        labels = found.labels.tolist()
        return Detections(
            found.bboxes.float().numpy(),
            found.scores.float().numpy(),
            found.labels.numpy(),
            [self.classes[label] for label in labels],
            [self.category_ids[label] for label in labels],
            found.masks.numpy() if "masks" in found else None,
        )

    def predict(
        self,
        inputs: str | Path | Iterable[str | Path],
        out: str | Path,
        score_thr: float = 0.3,
        pictures: bool = True,
    ) -> list[InputError]:
        """Write ``predictions.json`` and pictures for images and folders, as the command does.

        Args:
            score_thr: The least score to draw. The JSON file has every detection.

        Returns:
            One error for each file that could not be read, and was left out.
        """
        sources = [inputs] if isinstance(inputs, str | Path) else inputs
        categories = dict(zip(self.classes, self.category_ids, strict=True))
        return predict_files(
            self, categories, list(map(Path, sources)), Path(out), score_thr if pictures else None
        )


def _settings(state: dict, config: str | Path | None) -> tuple[Any, list[dict]]:
    if config:
        cfg = load_config(config)
        return cfg.model, innermost(cfg.test_dataloader.dataset).pipeline
    if "cfg" not in state["meta"]:
        raise InputError("the checkpoint carries no config; name the one that it fits, as --config")
    embedded = read_embedded_config(state["meta"]["cfg"])
    return embedded.model, embedded.pipeline


def _loads(step: dict) -> bool:
    return str(step["type"]).removeprefix("mmdet.").startswith("Load")
