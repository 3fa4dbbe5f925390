from .anchor_heads import XRetinaHead, XRPNHead
from .xcenter_head import XCenterHead
from .xcorner_head import XCornerHead
from .xgfl_head import XGFLHead

__all__ = ["XCenterHead", "XCornerHead", "XGFLHead", "XRPNHead", "XRetinaHead"]
