_base_ = "./xretinanet_r50_x19.py"

model = dict(bbox_head=dict(anchor_generator=dict(scales=[4, 4 * 2 ** (1 / 3), 4 * 2 ** (2 / 3)])))
