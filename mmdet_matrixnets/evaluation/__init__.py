"""COCO's figures, with AP by dimension ratio beside them."""

from .ratio_metric import RatioCocoMetric

__all__ = ["RatioCocoMetric"]
