# The larger DINOv2, which the automatic recipe takes on a GPU.
_base_ = "./xaligned_dinov2s_x19.py"

model = dict(
    backbone=dict(
        name="vit_base_patch14_dinov2",
        init_cfg=dict(checkpoint="hf://timm/vit_base_patch14_dinov2.lvd142m"),
    ),
    neck=dict(pyramid=dict(in_channels=[128, 3072, 3072])),
)
