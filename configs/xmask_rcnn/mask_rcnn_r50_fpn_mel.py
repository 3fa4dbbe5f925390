_base_ = "./mask_rcnn_r50_fpn.py"

model = dict(roi_head=dict(mask_head=dict(loss_mask=dict(_delete_=True, type="MaskEdgeLoss"))))
