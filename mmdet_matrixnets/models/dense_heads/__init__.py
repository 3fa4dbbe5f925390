from .anchor_heads import XRetinaHead, XRPNHead
from .xcenter_head import XCenterHead
from .xcorner_head import XCornerHead

__all__ = ["XCenterHead", "XCornerHead", "XRPNHead", "XRetinaHead"]
