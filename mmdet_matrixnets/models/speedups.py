"""Make a trained model faster, with the same outputs."""

from itertools import pairwise
from typing import Any

from mmcv.cnn import ConvModule
from mmdet.models.backbones.resnet import BasicBlock, Bottleneck, ResNet
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from ..compat.fp32_heads import decode_in_fp32
from ..compat.recast import recast
from ..compat.strided_conv import StridedConv2d
from .layers import TiledConv2d

__all__ = ["decode_in_fp32", "prepare_for_inference"]


def prepare_for_inference(model: nn.Module) -> None:
    """Put a model in evaluation mode for good: fold its norms, and tile its wide convolutions."""
    model.eval()
    decode_in_fp32(model)
    _fold_batch_norms(model)
    for conv in filter(TiledConv2d.can_replace, model.modules()):
        recast(conv, TiledConv2d)


def _fold_batch_norms(model: nn.Module) -> None:
    """Fold each BatchNorm into the convolution before it.

    Only pairs whose convolution feeds nothing but its norm are folded. mmcv's ``fuse_conv_bn`` goes
    by the order of attributes, and so breaks a backbone that is tapped before a norm.
    """
    tapped = {id(module) for part in model.modules() for module in getattr(part, "tapped", ())}
    for module in list(model.modules()):
        for conv_name, norm_name in _pairs(module):
            conv, norm = getattr(module, conv_name, None), getattr(module, norm_name, None)
            is_pair = type(conv) in (nn.Conv2d, StridedConv2d) and isinstance(
                norm, nn.BatchNorm2d | nn.SyncBatchNorm
            )
            if is_pair and norm.track_running_stats and id(norm) not in tapped:  # type: ignore[union-attr]
                setattr(module, conv_name, fuse_conv_bn_eval(conv, norm))  # type: ignore[type-var,arg-type]
                setattr(module, norm_name, nn.Identity())


def _pairs(module: Any) -> list[tuple[str, str]]:
    if isinstance(module, ResNet | BasicBlock | Bottleneck):
        names = {f"conv{i}": getattr(module, f"norm{i}_name", None) for i in (1, 2, 3)}
        return [(conv, norm) for conv, norm in names.items() if norm]
    if type(module) is nn.Sequential:
        children = [name for name, _ in module.named_children()]
        return list(pairwise(children))
    if type(module) is ConvModule and module.with_norm and module.order[:2] == ("conv", "norm"):
        return [("conv", module.norm_name)]
    return []
