# A frozen DINOv2, which needs far fewer labelled objects than a network that has to be tuned.
_base_ = "./xaligned_r18_x19.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="FrozenViTBackbone",
        name="vit_small_patch14_dinov2",
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/vit_small_patch14_dinov2.lvd142m"),
        detail=dict(
            type="TimmBackbone",
            name="mobilenetv4_conv_small",
            strides=[8],
            init_cfg=dict(
                type="Pretrained", checkpoint="hf://timm/mobilenetv4_conv_small.e2400_r224_in1k"
            ),
        ),
    ),
    neck=dict(pyramid=dict(in_channels=[128, 1536, 1536])),
)
optim_wrapper = dict(paramwise_cfg=dict(backbone_lr_mult=0.5))
