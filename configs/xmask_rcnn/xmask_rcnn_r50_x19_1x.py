# The schedule of MMDetection's mask-rcnn_r50_fpn_1x_coco, for 8 processes.
_base_ = [
    "../_base_/xmask_rcnn_r50.py",
    "../_base_/coco_instance.py",
    "mmdet::_base_/schedules/schedule_1x.py",
    "../_base_/runtime.py",
]
