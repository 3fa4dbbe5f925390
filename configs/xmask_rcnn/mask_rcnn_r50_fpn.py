# Stock Mask R-CNN under the thesis's schedule.
_base_ = [
    "mmdet::_base_/models/mask-rcnn_r50_fpn.py",
    "../_base_/coco_instance.py",
    "../_base_/schedule_240k.py",
    "../_base_/runtime_by_iteration.py",
]

model = dict(backbone=dict(init_cfg=dict(checkpoint="hf://timm/resnet50.tv_in1k")))
train_dataloader = dict(batch_size=2, sampler=dict(type="InfiniteSampler"))
