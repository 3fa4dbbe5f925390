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
        stacked_convs=4,
        # In short runs, CellNorm here reaches half the AP.
        norm_cfg=dict(type="GN", num_groups=32),
    ),
)
