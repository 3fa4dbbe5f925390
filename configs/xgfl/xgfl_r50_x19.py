# The schedule of MMDetection's gfl_r50_fpn_1x_coco, for 8 processes.
_base_ = [
    "../_base_/xgfl_r50.py",
    "../_base_/coco_detection.py",
    "mmdet::_base_/schedules/schedule_1x.py",
    "../_base_/runtime.py",
]

optim_wrapper = dict(optimizer=dict(lr=0.01))
