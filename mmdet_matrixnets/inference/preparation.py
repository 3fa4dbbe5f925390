"""Take an image through a config's test pipeline."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample

from ..compat.imports import importing_the_stack
from ..datasets.scaling import Scaling, step_type
from ..models.streaming import LARGE_PIXELS


class Preparation:
    """Turns BGR bytes into a model's input. It must be built in MMDetection's scope.

    Attributes:
        steps: The pipeline's config.
        scaling: Its resize, if that is all that it does to the pixels.
    """

    def __init__(self, steps: Sequence[dict]) -> None:
        self.steps = steps
        self.scaling = Scaling.of_pipeline(steps)
        self._dtype = "float32" if steps[0].get("to_float32") else "uint8"
        self._transforms: Any = None
        if self.scaling is None or self.scaling.canvas:
            # MMDetection's transforms take half a second to import, and a plain resize needs none.
            with importing_the_stack():
                from mmcv.transforms import Compose

                from ..datasets import transforms  # noqa: F401

            self._transforms = Compose([s for s in steps if not step_type(s).startswith("Load")])

    def __call__(self, image: np.ndarray) -> dict:
        shape = image.shape[:2]
        pixels = np.ascontiguousarray(image, self._dtype)
        meta = {"img_shape": shape, "ori_shape": shape, "img_id": 0, "img_path": None}
        if self._transforms or not self.scaling:
            return self._transforms({"img": pixels, **meta})
        pixels = self.scaling.resize(pixels)
        height, width = pixels.shape[:2]
        meta.update(img_shape=(height, width), scale_factor=(width / shape[1], height / shape[0]))
        # A large image is read in bands, so it needs no copy. PyTorch shares only writable arrays.
        is_shared = height * width > LARGE_PIXELS and pixels.flags.writeable
        planes = pixels.transpose(2, 0, 1)
        inputs = torch.from_numpy(planes if is_shared else planes.copy())
        return {"inputs": inputs, "data_samples": DetDataSample(metainfo=meta)}
