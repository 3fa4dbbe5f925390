# What `matrixnets train --data DIR --light` starts from.
_base_ = "./xaligned_mnv4_x19.py"

model = dict(neck=dict(channels=48, pyramid=dict(out_channels=48)), bbox_head=dict(in_channels=48))
