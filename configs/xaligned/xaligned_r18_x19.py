# The base of the automatic recipe's models. With `--data`, the recipe fits the scale, the crop, the
# layers, the batch and the length to the data and the machine.
_base_ = ["../_base_/coco_crop512.py", "../_base_/runtime_by_iteration.py"]

automatic = True
norm_cfg, act_cfg = dict(type="BN"), dict(type="SiLU")
model = dict(
    type="MatrixDetector",
    tiled_convs=True,
    layout=dict(layers=19, base_range=(24, 48), base_stride=8),
    data_preprocessor=dict(
        type="DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=32,
    ),
    backbone=dict(
        type="ResNet",
        depth=18,
        out_indices=(1, 2, 3),
        frozen_stages=1,
        norm_eval=False,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet18.tv_in1k"),
    ),
    neck=dict(
        type="MatrixNeck",
        channels=96,
        pyramid=dict(
            type="PAFPN",
            in_channels=[128, 256, 512],
            out_channels=96,
            num_outs=5,
            add_extra_convs="on_output",
            norm_cfg=norm_cfg,
            act_cfg=act_cfg,
        ),
        norm_cfg=norm_cfg,
        act_cfg=act_cfg,
    ),
    bbox_head=dict(type="XAlignedHead", num_classes=80, in_channels=96),
    test_cfg=dict(
        nms_pre=2000,
        score_thr=0.005,
        nms=dict(type="nms", iou_threshold=0.6, merge_exponent=1),
        max_per_img=300,
    ),
)

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="ScaleImage", long_side=640),
    dict(type="RandomView", size=(512, 512)),
    dict(type="PackDetInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="ScaleImage", long_side=640),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="PackDetInputs"),
]
train_dataloader = dict(batch_size=16, dataset=dict(pipeline=train_pipeline, cached_steps=3))
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader

train_cfg = dict(type="TimedTrainLoop", max_iters=270_000)
optim_wrapper = dict(
    type="OptimWrapper",
    constructor="MuonConstructor",
    optimizer=dict(type="MuonAdamW", lr=2e-3, weight_decay=0.05, fused=True),
    paramwise_cfg=dict(backbone_lr_mult=0.25),
)
default_hooks = dict(checkpoint=dict(interval=500), logger=dict(interval=100))
