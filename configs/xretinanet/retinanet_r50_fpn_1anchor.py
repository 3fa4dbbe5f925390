_base_ = "./retinanet_r50_fpn_3anchors.py"

model = dict(bbox_head=dict(anchor_generator=dict(scales_per_octave=1)))
