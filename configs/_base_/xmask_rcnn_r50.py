_base_ = "mmdet::_base_/models/mask-rcnn_r50_fpn.py"

model = dict(
    type="MatrixTwoStageDetector",
    layout=dict(layers=19, base_stride=4),
    backbone=dict(init_cfg=dict(checkpoint="hf://timm/resnet50.tv_in1k")),
    neck=dict(_delete_=True, type="MatrixNeck", channels=256, pyramid=_base_.model.neck),
    rpn_head=dict(
        type="XRPNHead",
        anchor_generator=dict(_delete_=True, type="MatrixAnchorGenerator", scales=[8]),
    ),
    roi_head=dict(
        type="MatrixRoIHead",
        bbox_roi_extractor=dict(_delete_=True, type="MatrixRoIExtractor", output_size=7),
        mask_roi_extractor=dict(_delete_=True, type="MatrixRoIExtractor", output_size=14),
    ),
)
