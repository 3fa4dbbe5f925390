"""Any of timm's convolutional networks, as a backbone."""

from collections.abc import Sequence

from mmdet.registry import MODELS
from mmdet.utils import OptConfigType
from mmengine.model import BaseModule
from mmengine.runner import CheckpointLoader
from torch import Tensor, nn

from ...errors import InputError


@MODELS.register_module()
class TimmBackbone(BaseModule):
    """Return the maps of some strides.

    Args:
        name: An architecture, as ``timm.list_models()`` has it.
        strides: The maps to return. The network must have them.
        init_cfg: ``dict(type="Pretrained", checkpoint="hf://timm/NAME.TAG")``, or a local file.
    """

    def __init__(
        self, name: str, strides: Sequence[int] = (8, 16, 32), init_cfg: OptConfigType = None
    ) -> None:
        super().__init__(init_cfg)
        self.name = name
        self.body = self._create()
        available = self.body.feature_info.reduction()
        if not set(strides) <= set(available):
            raise InputError(f"{name} has maps of strides {available}, and not {list(strides)}")
        self._places = [available.index(stride) for stride in strides]

    def init_weights(self) -> None:
        if self.init_cfg and not self._is_init:
            weights = CheckpointLoader.load_checkpoint(self.init_cfg["checkpoint"], "cpu")
            # timm renames the weights of a network that it cuts down, so it has to load them.
            loaded = self._create(pretrained=True, pretrained_cfg_overlay={"state_dict": weights})
            self.body.load_state_dict(loaded.state_dict())
        self._is_init = True

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        maps = self.body(x)
        return tuple(maps[place] for place in self._places)

    def _create(self, **options: object) -> nn.Module:
        import timm  # It takes a second, which other models need not wait for.

        # timm would download the description of a name such as hf-hub:owner/model.
        if ":" in self.name or not timm.is_model(self.name):
            raise InputError(f"timm has no architecture named {self.name!r}")
        return timm.create_model(self.name, features_only=True, **options)  # type: ignore[arg-type]
