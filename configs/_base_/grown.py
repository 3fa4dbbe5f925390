# The automatic recipe for a matrix that is grown on one of MMDetection's own detectors. The
# checkpoint supplies the model. Nearly all of it is trained already, so the steps are small.
_base_ = "../xaligned/xaligned_r18_x19.py"

optim_wrapper = dict(
    _delete_=True,
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=5e-4, weight_decay=0.05, fused=True),
    paramwise_cfg=dict(
        norm_decay_mult=0, bias_decay_mult=0, custom_keys=dict(backbone=dict(lr_mult=0.2))
    ),
    clip_grad=dict(max_norm=10),
)
