_base_ = ["mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py", "../_base_/xrtmdet.py"]

model = dict(
    type="MatrixDetector",
    layout=_base_.matrix_layout,
    data_preprocessor=dict(pad_size_divisor=32),
    neck=dict(_delete_=True, type="MatrixNeck", channels=96, pyramid=_base_.model.neck),
    bbox_head=dict(
        type="XRTMDetHead", anchor_generator=dict(_delete_=True, type="MatrixPointGenerator")
    ),
    train_cfg=dict(assigner=dict(type="MatrixSoftLabelAssigner")),
)
