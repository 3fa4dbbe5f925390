_base_ = [
    "../_base_/xcornernet_r50.py",
    "../_base_/coco_crop512.py",
    "../_base_/schedule_350k.py",
    "../_base_/runtime.py",
]

default_hooks = dict(checkpoint=dict(by_epoch=False, interval=5000))
log_processor = dict(by_epoch=False)
