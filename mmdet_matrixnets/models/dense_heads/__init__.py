from .xcorner_head import XCornerHead

__all__ = ["XCornerHead"]
