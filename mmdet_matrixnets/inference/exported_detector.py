"""An exported file in the form of MMDetection's detectors, so that a runner can test it."""

from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import nn

from .exported import ExportedNetwork, read_export


@MODELS.register_module()
class ExportedDetector(nn.Module):
    """Takes images as they were loaded, and returns every detection above the config's threshold.

    Args:
        mask_head: Whether the graph has masks, as a config says that. The graph needs no telling.
        test_cfg: A plan may add one. The graph has its own.
    """

    def __init__(
        self,
        path: str,
        runtime: str | None = None,
        amp: bool = False,
        scale: float | None = None,
        mask_head: bool = False,
        test_cfg: Any = None,
    ) -> None:
        super().__init__()
        self.network = ExportedNetwork(read_export(path), runtime, amp, scale)

    def test_step(self, data: dict) -> list:
        feeds = [self.network.prepare(x.permute(1, 2, 0).numpy()) for x in data["inputs"]]
        for sample, found in zip(data["data_samples"], self.network.run(feeds), strict=True):
            fields = zip(("bboxes", "scores", "labels", "masks"), found, strict=True)
            sample.pred_instances = InstanceData(
                **{name: torch.tensor(value) for name, value in fields if value is not None}
            )
        return data["data_samples"]
