_base_ = "./xcornernet_r50_x19.py"

model = dict(backbone=dict(depth=101, init_cfg=dict(checkpoint="hf://timm/resnet101.tv_in1k")))
