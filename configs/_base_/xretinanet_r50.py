_base_ = "mmdet::_base_/models/retinanet_r50_fpn.py"

model = dict(
    type="MatrixDetector",
    layout=dict(layers=19, base_stride=8),
    backbone=dict(init_cfg=dict(checkpoint="hf://timm/resnet50.tv_in1k")),
    neck=dict(_delete_=True, type="MatrixNeck", channels=256, pyramid=_base_.model.neck),
    bbox_head=dict(
        type="XRetinaHead",
        anchor_generator=dict(_delete_=True, type="MatrixAnchorGenerator", scales=[4]),
    ),
)
