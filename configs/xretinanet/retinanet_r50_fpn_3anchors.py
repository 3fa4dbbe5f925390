_base_ = "./retinanet_r50_fpn_9anchors.py"

model = dict(bbox_head=dict(anchor_generator=dict(ratios=[1.0])))
