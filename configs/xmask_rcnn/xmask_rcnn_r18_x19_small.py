_base_ = [
    "../_base_/xmask_rcnn_r50.py",
    "../_base_/small_recipe.py",
    "../_base_/runtime.py",
]

model = dict(
    **_base_.small_trunk,
    rpn_head=dict(in_channels=64, feat_channels=64, anchor_generator=dict(scales=[4])),
    roi_head=dict(
        bbox_head=dict(in_channels=64, fc_out_channels=256),
        mask_head=dict(in_channels=64, conv_out_channels=64, num_convs=2),
    ),
    train_cfg=dict(
        rpn_proposal=dict(nms_pre=300, max_per_img=300), rcnn=dict(sampler=dict(num=128))
    ),
    test_cfg=dict(rpn=dict(nms_pre=300, max_per_img=300)),
)

_base_.train_dataloader.dataset.pipeline[1].with_mask = True
_base_.val_dataloader.dataset.pipeline[2].with_mask = True
_base_.test_dataloader.dataset.pipeline[2].with_mask = True
val_evaluator = dict(metric=["bbox", "segm"])
test_evaluator = val_evaluator
