# The thesis's schedule for RetinaNet, with the usual warm-up and weight decay, which it omits.
train_cfg = dict(type="IterBasedTrainLoop", max_iters=180_000, val_interval=20_000)
optim_wrapper = dict(
    type="OptimWrapper", optimizer=dict(type="SGD", lr=0.01, momentum=0.9, weight_decay=0.0001)
)
param_scheduler = [
    dict(type="LinearLR", by_epoch=False, start_factor=0.001, end=500),
    dict(type="MultiStepLR", by_epoch=False, milestones=[140_000, 160_000], gamma=0.1),
]
auto_scale_lr = dict(enable=False, base_batch_size=16)
