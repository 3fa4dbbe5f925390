_base_ = "./xcornernet_r50_x19_authors.py"

model = dict(backbone=dict(depth=152, init_cfg=dict(checkpoint="hf://timm/resnet152.tv_in1k")))
