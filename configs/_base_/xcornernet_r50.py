_base_ = "./matrix_r50.py"

model = dict(
    recompute_layer1=True,
    bbox_head=dict(
        type="XCornerHead",
        num_classes=80,
        in_channels=256,
        feat_channels=256,
        stacked_convs=4,
        center_scale=4,
        loss_heatmap=dict(type="LogitGaussianFocalLoss"),
        loss_offset=dict(type="SmoothL1Loss", loss_weight=1.0),
        loss_center=dict(type="SmoothL1Loss", loss_weight=0.1),
    ),
    test_cfg=dict(
        peaks_per_layer=50,
        pairs_per_layer=1000,
        max_candidates=5000,
        score_thr=0.05,
        nms=dict(method="gaussian", sigma=0.5, min_score=0.001, merge_exponent=6),
        max_per_img=100,
    ),
)
