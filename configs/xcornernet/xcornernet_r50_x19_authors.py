# The authors' network and test protocol, for their weights after `matrixnets convert`.
_base_ = "./xcornernet_r50_x19.py"

model = dict(
    data_preprocessor=dict(mean=[0, 0, 0], std=[255, 255, 255], bgr_to_rgb=False),
    backbone=dict(type="PreNormResNet", out_indices=(1, 2, 3)),
    neck=dict(
        pyramid=dict(
            _delete_=True, type="CascadedFPN", in_channels=[512, 1024, 2048], out_channels=256
        ),
        init_cfg=dict(type="Normal", layer="Conv2d", std=0.01),
    ),
    bbox_head=dict(heatmap_prior=0.5),
    test_cfg=dict(flip=True, score_thr=0.001, nms=dict(offset=1)),
)

test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="CenterOnCanvas", long_side=900, multiple=128),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(
        type="PackDetInputs",
        meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "img_offset", "scale_factor"),
    ),
]
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader
