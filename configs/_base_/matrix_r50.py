# ResNet-50, an FPN from stride 8, and 19 layers. A model adds its head.
model = dict(
    type="MatrixDetector",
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
        depth=50,
        out_indices=(0, 1, 2, 3),
        norm_cfg=dict(type="BN"),
        norm_eval=False,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet50.tv_in1k"),
    ),
    neck=dict(
        type="MatrixNeck",
        channels=256,
        pyramid=dict(
            type="FPN",
            in_channels=[256, 512, 1024, 2048],
            out_channels=256,
            start_level=1,
            num_outs=5,
            add_extra_convs="on_input",
            relu_before_extra_convs=True,
        ),
    ),
)
