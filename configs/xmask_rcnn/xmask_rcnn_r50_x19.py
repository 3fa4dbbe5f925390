_base_ = [
    "../_base_/xmask_rcnn_r50.py",
    "../_base_/coco_instance.py",
    "../_base_/schedule_240k.py",
    "../_base_/runtime_by_iteration.py",
]

# The thesis runs 3 processes.
train_dataloader = dict(batch_size=2, sampler=dict(type="InfiniteSampler"))
