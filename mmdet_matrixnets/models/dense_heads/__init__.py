from .anchor_heads import XRetinaHead, XRPNHead
from .xaligned_head import XAlignedHead
from .xcenter_head import XCenterHead
from .xcorner_head import XCornerHead
from .xgfl_head import XGFLHead
from .xrtmdet_head import XRTMDetHead

__all__ = [
    "XAlignedHead",
    "XCenterHead",
    "XCornerHead",
    "XGFLHead",
    "XRPNHead",
    "XRTMDetHead",
    "XRetinaHead",
]
