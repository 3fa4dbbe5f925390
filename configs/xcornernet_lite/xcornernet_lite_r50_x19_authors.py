# The authors' network and test protocol, for their weights after `matrixnets convert`.
_base_ = "../xcornernet/xcornernet_r50_x19_authors.py"

model = dict(
    bbox_head=dict(_delete_=True, type="XCenterHead", num_classes=80, heatmap_prior=0.5),
    test_cfg=dict(peaks_per_layer=100, max_candidates=300, nms=dict(merge_exponent=8)),
)

_base_.train_dataloader.dataset.pipeline[3].size = 640
_base_.val_dataloader.dataset.pipeline[1].margin = 0
_base_.test_dataloader.dataset.pipeline[1].margin = 0
