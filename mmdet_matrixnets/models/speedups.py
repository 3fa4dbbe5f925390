"""Make a trained model faster, with the same outputs."""

from itertools import pairwise
from typing import Any

from mmcv.cnn import ConvModule
from mmdet.models.backbones.resnet import BasicBlock, Bottleneck, ResNet
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import fuse_conv_bn_eval

from ..compat.depthwise_conv import DepthwiseConv2d
from ..compat.fp32_heads import decode_in_fp32
from ..compat.pointwise_conv import PointwiseConv2d
from ..compat.recast import recast_all
from ..compat.strided_conv import StridedConv2d
from .layers import TiledConv2d

__all__ = ["FAST_CONVS", "decode_in_fp32", "prepare_for_inference"]

# The convolutions that stand in for plain ones.
FAST_CONVS = (TiledConv2d, PointwiseConv2d)
_PLAIN_NORMS = (_BatchNorm.forward, nn.SyncBatchNorm.forward)
# The pairs in timm's blocks. Those are known by name, as timm takes a second to import.
_TIMM_PAIRS = {
    "ConvNormAct": [("conv", "bn")],
    "ConvBnAct": [("conv", "bn1")],
    "DepthwiseSeparableConv": [("conv_dw", "bn1"), ("conv_pw", "bn2")],
    "EdgeResidual": [("conv_exp", "bn1"), ("conv_pwl", "bn2")],
    "InvertedResidual": [("conv_pw", "bn1"), ("conv_dw", "bn2"), ("conv_pwl", "bn3")],
    "EfficientNet": [("conv_stem", "bn1")],
    "MobileNetV3": [("conv_stem", "bn1")],
}


def prepare_for_inference(model: nn.Module) -> None:
    """Put a model in evaluation mode for good: fold its norms, and speed up its convolutions."""
    model.eval()
    decode_in_fp32(model)
    _fold_batch_norms(model)
    recast_all(model, *FAST_CONVS)


def _fold_batch_norms(model: nn.Module) -> None:
    """Fold each BatchNorm into the convolution before it.

    Only pairs whose convolution feeds nothing but its norm are folded. mmcv's ``fuse_conv_bn`` goes
    by the order of attributes, and so breaks a backbone that is tapped before a norm.
    """
    tapped = {id(module) for part in model.modules() for module in getattr(part, "tapped", ())}
    for module in list(model.modules()):
        for conv_name, norm_name in _pairs(module):
            conv: Any = getattr(module, conv_name, None)
            norm: Any = getattr(module, norm_name, None)
            if _can_fold(conv, norm) and id(norm) not in tapped:
                setattr(module, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(module, norm_name, norm.act if _activates(norm) else nn.Identity())


def _can_fold(conv: Any, norm: Any) -> bool:
    """Whether the two convolve, normalise and perhaps activate, and do nothing else.

    A subclass with its own ``forward`` may do anything. A hook before a convolution may replace its
    weight, as spectral normalisation does.
    """
    return (
        type(conv) in (nn.Conv2d, StridedConv2d, DepthwiseConv2d, TiledConv2d)
        and not (conv._forward_pre_hooks or conv._forward_hooks)
        and isinstance(norm, _BatchNorm)
        and (type(norm).forward in _PLAIN_NORMS or _activates(norm))
        and norm.running_mean is not None
    )


def _name_in_timm(module: nn.Module) -> str:
    return type(module).__name__ if type(module).__module__.startswith("timm.") else ""


def _activates(norm: nn.Module) -> bool:
    return _name_in_timm(norm) == "BatchNormAct2d"


def _pairs(module: Any) -> list[tuple[str, str]]:
    """Name the children that feed nothing but one another."""
    if isinstance(module, ResNet | BasicBlock | Bottleneck):
        # Another package's subclass may wire the same attributes in its own way.
        if type(module).forward.__module__.partition(".")[0] not in ("mmdet", "mmdet_matrixnets"):
            return []
        names = {f"conv{i}": getattr(module, f"norm{i}_name", None) for i in (1, 2, 3)}
        return [(conv, norm) for conv, norm in names.items() if norm]
    if type(module) is nn.Sequential:
        # named_children() would skip the second use of a shared activation.
        return list(pairwise(module._modules))
    if type(module) is ConvModule and module.with_norm and module.order[:2] == ("conv", "norm"):
        # With this option the module reads its norm's statistics itself.
        folds_itself = getattr(module, "efficient_conv_bn_eval_forward", None)
        return [] if folds_itself else [("conv", module.norm_name)]
    return _TIMM_PAIRS.get(_name_in_timm(module), [])
