# MobileNetV4, which takes the most steps in a given time on a CPU.
_base_ = "./xaligned_r18_x19.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="TimmBackbone",
        name="mobilenetv4_conv_small",
        init_cfg=dict(
            type="Pretrained", checkpoint="hf://timm/mobilenetv4_conv_small.e2400_r224_in1k"
        ),
    ),
    neck=dict(channels=64, pyramid=dict(in_channels=[64, 96, 960], out_channels=64)),
    bbox_head=dict(in_channels=64),
)
optim_wrapper = dict(paramwise_cfg=dict(backbone_lr_mult=0.5))
