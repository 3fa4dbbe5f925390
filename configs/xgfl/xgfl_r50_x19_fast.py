_base_ = "./xgfl_r50_x19.py"

model = dict(
    neck=dict(channels=128, pyramid=dict(out_channels=128)),
    bbox_head=dict(
        in_channels=128,
        feat_channels=128,
        norm_cfg=dict(num_groups=16),
        reg_norm_cfg=dict(type="CellNorm"),
    ),
)
