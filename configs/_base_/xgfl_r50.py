_base_ = "./matrix_r50.py"

model = dict(
    # As in MMDetection's GFL.
    backbone=dict(frozen_stages=1, norm_eval=True),
    neck=dict(pyramid=dict(add_extra_convs="on_output", relu_before_extra_convs=False)),
    bbox_head=dict(
        type="XGFLHead",
        num_classes=80,
        in_channels=256,
        feat_channels=256,
        stacked_convs=4,
        # In short runs, CellNorm here reaches half the AP.
        norm_cfg=dict(type="GN", num_groups=32),
        anchor_generator=dict(type="MatrixAnchorGenerator", scales=[4]),
        reg_max=16,
        loss_cls=dict(type="QualityFocalLoss", use_sigmoid=True, beta=2.0, loss_weight=1.0),
        loss_dfl=dict(type="DistributionFocalLoss", loss_weight=0.25),
        loss_bbox=dict(type="GIoULoss", loss_weight=2.0),
    ),
    train_cfg=dict(
        assigner=dict(type="MatrixATSSAssigner", topk=9, tolerance=0.7),
        allowed_border=-1,
        pos_weight=-1,
    ),
    test_cfg=dict(
        nms_pre=1000, score_thr=0.05, nms=dict(type="nms", iou_threshold=0.6), max_per_img=100
    ),
)
