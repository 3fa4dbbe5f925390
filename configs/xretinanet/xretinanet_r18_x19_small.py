_base_ = [
    "../_base_/xretinanet_r50.py",
    "../_base_/small_recipe.py",
    "../_base_/runtime.py",
]

model = dict(
    **_base_.small_trunk,
    bbox_head=dict(
        in_channels=64,
        feat_channels=64,
        stacked_convs=3,
        norm_cfg=dict(type="CellNorm"),
    ),
)
