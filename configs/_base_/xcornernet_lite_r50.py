_base_ = "./matrix_r50.py"

model = dict(
    bbox_head=dict(
        type="XCenterHead",
        num_classes=80,
        in_channels=256,
        feat_channels=256,
        stacked_convs=4,
        loss_heatmap=dict(type="LogitGaussianFocalLoss"),
        loss_corners=dict(type="SmoothL1Loss", loss_weight=0.5),
    ),
    test_cfg=dict(
        peaks_per_layer=100,
        max_candidates=300,
        score_thr=0.05,
        nms=dict(method="gaussian", sigma=0.5, min_score=0.001, merge_exponent=8),
        max_per_img=100,
    ),
)
