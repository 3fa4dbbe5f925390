_base_ = ["../_base_/xcornernet_r50.py", "../_base_/small_recipe.py", "../_base_/runtime.py"]

model = dict(
    **_base_.small_trunk,
    bbox_head=dict(
        in_channels=64,
        feat_channels=64,
        stacked_convs=3,
        norm_cfg=dict(type="CellNorm"),
        loss_offset=dict(type="L1Loss", loss_weight=0.5),
        loss_center=dict(type="L1Loss", loss_weight=2.0),
    ),
    # A short run's centre towers are less sure of themselves than the paper's.
    test_cfg=dict(size_tolerance=0.45, center_tolerance=2),
)
