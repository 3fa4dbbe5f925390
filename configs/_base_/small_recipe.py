# For a few hundred images, or a CPU. Images keep their size up to a longer side of 512.
_base_ = "./coco_crop512.py"

# Each small config merges this into its model.
small_trunk = dict(
    data_preprocessor=dict(pad_size_divisor=8),
    backbone=dict(
        depth=18,
        frozen_stages=1,
        norm_eval=False,
        init_cfg=dict(checkpoint="hf://timm/resnet18.tv_in1k"),
    ),
    neck=dict(channels=64, pyramid=dict(in_channels=[64, 128, 256, 512], out_channels=64)),
)

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="ShrinkToFit", long_side=512),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackDetInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="ShrinkToFit", long_side=512),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="PackDetInputs"),
]
train_dataloader = dict(
    batch_size=4,
    sampler=dict(type="DefaultSampler"),
    batch_sampler=dict(type="AspectRatioBatchSampler"),
    dataset=dict(pipeline=train_pipeline),
)
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=5, val_interval=5)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=1e-3, weight_decay=0.05, fused=True),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.3))),
    clip_grad=dict(max_norm=10),
)
param_scheduler = [
    dict(type="LinearLR", by_epoch=False, start_factor=0.05, end=50),
    dict(type="CosineAnnealingLR", end=5, eta_min_ratio=0.01, convert_to_iter_based=True),
]
auto_scale_lr = dict(enable=False, base_batch_size=4)
