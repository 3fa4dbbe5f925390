"""Reading a user's folder, the paper's augmentation, and the scenes of the demo."""

from .coco_dataset import CocoFileDataset
from .transforms import (
    BoxCutout,
    CenterOnCanvas,
    ColorJitterLighting,
    RandomSquareCrop,
    ShrinkToFit,
)

__all__ = [
    "BoxCutout",
    "CenterOnCanvas",
    "CocoFileDataset",
    "ColorJitterLighting",
    "RandomSquareCrop",
    "ShrinkToFit",
]
