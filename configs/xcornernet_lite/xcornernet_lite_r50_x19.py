_base_ = "./xcornernet_lite_r50_x19_crop512.py"

_base_.train_dataloader.dataset.pipeline[3].size = 640
