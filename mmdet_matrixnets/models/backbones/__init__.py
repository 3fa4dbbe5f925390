from .prenorm_resnet import PreNormResNet
from .timm_backbone import TimmBackbone

__all__ = ["PreNormResNet", "TimmBackbone"]
