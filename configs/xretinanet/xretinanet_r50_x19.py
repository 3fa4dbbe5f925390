_base_ = [
    "../_base_/xretinanet_r50.py",
    "../_base_/coco_detection.py",
    "../_base_/schedule_180k.py",
    "../_base_/runtime_by_iteration.py",
]

# The thesis runs 4 processes.
train_dataloader = dict(batch_size=4, sampler=dict(type="InfiniteSampler"))
