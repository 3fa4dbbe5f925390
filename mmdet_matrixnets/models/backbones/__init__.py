from .frozen_vit import FrozenViTBackbone
from .prenorm_resnet import PreNormResNet
from .timm_backbone import TimmBackbone

__all__ = ["FrozenViTBackbone", "PreNormResNet", "TimmBackbone"]
