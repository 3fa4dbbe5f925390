_base_ = [
    "../_base_/xcornernet_r50.py",
    "../_base_/coco_crop512.py",
    "../_base_/schedule_350k.py",
    "../_base_/runtime_by_iteration.py",
]
