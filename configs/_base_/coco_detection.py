# MMDetection's COCO pipeline, with dimension-ratio AP.
_base_ = "mmdet::_base_/datasets/coco_detection.py"

val_evaluator = dict(type="RatioCocoMetric")
test_evaluator = val_evaluator
