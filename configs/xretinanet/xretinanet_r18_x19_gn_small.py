_base_ = "./xretinanet_r18_x19_small.py"

model = dict(bbox_head=dict(stacked_convs=4, norm_cfg=dict(type="GN", num_groups=32)))
