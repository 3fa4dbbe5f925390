from .prenorm_resnet import PreNormResNet

__all__ = ["PreNormResNet"]
