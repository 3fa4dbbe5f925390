# The paper's schedule. Its batch of 23 is run as 8 processes of 3 images.
train_cfg = dict(type="IterBasedTrainLoop", max_iters=350_000, val_interval=25_000)
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="Adam", lr=5e-5, fused=True))
param_scheduler = [dict(type="MultiStepLR", by_epoch=False, milestones=[250_000], gamma=0.1)]
auto_scale_lr = dict(enable=False, base_batch_size=24)
