# Stock RetinaNet under the thesis's schedule.
_base_ = [
    "mmdet::_base_/models/retinanet_r50_fpn.py",
    "../_base_/coco_detection.py",
    "../_base_/schedule_180k.py",
    "../_base_/runtime_by_iteration.py",
]

model = dict(backbone=dict(init_cfg=dict(checkpoint="hf://timm/resnet50.tv_in1k")))
train_dataloader = dict(batch_size=4, sampler=dict(type="InfiniteSampler"))
