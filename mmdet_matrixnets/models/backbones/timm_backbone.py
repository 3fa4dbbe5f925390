"""Any of timm's convolutional networks, as a backbone."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.utils import OptConfigType
from mmengine.model import BaseModule
from mmengine.runner import CheckpointLoader
from torch import Tensor

from ...errors import InputError


class TimmNetwork(BaseModule):
    """Holds one of timm's networks as ``body``, and loads its weights through ``init_cfg``."""

    _is_init: bool

    def __init__(self, name: str, init_cfg: OptConfigType, **options: Any) -> None:
        super().__init__(init_cfg)
        self._name, self._options = name, options
        self.body = create_network(name, **options)

    def init_weights(self) -> None:
        if self.init_cfg and not self._is_init:
            weights = CheckpointLoader.load_checkpoint(self.init_cfg["checkpoint"], "cpu")
            # timm renames and resamples the weights of a network that it adapts.
            source = {"pretrained": True, "pretrained_cfg_overlay": {"state_dict": weights}}
            loaded = create_network(self._name, **self._options, **source)
            self.body.load_state_dict(loaded.state_dict())
        self._is_init = True


@MODELS.register_module()
class TimmBackbone(TimmNetwork):
    """Return the maps of some strides.

    Args:
        name: An architecture, as ``timm.list_models()`` has it.
        strides: The maps to return. The network must have them.
        init_cfg: ``dict(type="Pretrained", checkpoint="hf://timm/NAME.TAG")``, or a local file.
    """

    def __init__(
        self, name: str, strides: Sequence[int] = (8, 16, 32), init_cfg: OptConfigType = None
    ) -> None:
        with torch.device("meta"):
            stages = create_network(name, features_only=True).feature_info.get_dicts()
        places = {stage["reduction"]: place for place, stage in enumerate(stages)}
        if not set(strides) <= places.keys():
            raise InputError(f"{name} has maps of strides {list(places)}, and not {list(strides)}")
        indices = [places[stride] for stride in strides]
        # With a class named, every family drops the stages after the last one that is asked for.
        cut = {"features_only": True, "out_indices": indices, "feature_cls": "getter"}
        super().__init__(name, init_cfg, **cut)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.body(x))


def create_network(name: str, **options: Any) -> Any:
    import timm  # It takes a second, which other models need not wait for.

    # timm would download the description of a name such as hf-hub:owner/model.
    if ":" in name or not timm.is_model(name):
        raise InputError(f"timm has no architecture named {name!r}")
    return timm.create_model(name, **options)
