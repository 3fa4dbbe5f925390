_base_ = "./xmask_rcnn_r50_x19.py"

model = dict(roi_head=dict(mask_head=dict(loss_mask=dict(_delete_=True, type="MaskEdgeLoss"))))
