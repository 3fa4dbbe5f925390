# Rectangular pooling, for objects that are mostly wide: about as many bins, as (height, width).
_base_ = "./xmask_rcnn_r50_x19.py"

model = dict(
    roi_head=dict(
        bbox_roi_extractor=dict(output_size=(5, 10)),
        bbox_head=dict(roi_feat_size=(5, 10)),
        mask_roi_extractor=dict(output_size=(10, 20)),
    ),
    train_cfg=dict(rcnn=dict(mask_size=(20, 40))),
)
