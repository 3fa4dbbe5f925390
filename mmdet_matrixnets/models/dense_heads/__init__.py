from .anchor_heads import XRetinaHead, XRPNHead
from .xaligned_head import XAlignedHead
from .xcenter_head import XCenterHead
from .xcorner_head import XCornerHead
from .xgfl_head import XGFLHead

__all__ = ["XAlignedHead", "XCenterHead", "XCornerHead", "XGFLHead", "XRPNHead", "XRetinaHead"]
