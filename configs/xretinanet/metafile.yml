# Every result is quoted from the authors. None was measured with this package.
Collections:
- Name: x-RetinaNet
  Metadata:
    Training Data: COCO
    Architecture:
    - MatrixNet
    - FPN
    - ResNet
  Paper:
    Title: Improving Object Detection with MatrixNets
  README: configs/xretinanet/README.md
Models:
- Name: xretinanet_r50_x19
  In Collection: x-RetinaNet
  Config: configs/xretinanet/xretinanet_r50_x19.py
  Metadata:
    Results Quoted From: thesis, table 4.1
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 38.9
- Name: xretinanet_r50_x19_3anchors
  In Collection: x-RetinaNet
  Config: configs/xretinanet/xretinanet_r50_x19_3anchors.py
  Metadata:
    Results Quoted From: thesis, table 4.1
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 39.5
- Name: xretinanet_r50_x5
  In Collection: x-RetinaNet
  Config: configs/xretinanet/xretinanet_r50_x5.py
  Metadata:
    Results Quoted From: thesis, table 4.2
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 33.5
- Name: xretinanet_r50_x13
  In Collection: x-RetinaNet
  Config: configs/xretinanet/xretinanet_r50_x13.py
  Metadata:
    Results Quoted From: thesis, table 4.2
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 37.9
- Name: xretinanet_r50_x19_1x
  In Collection: x-RetinaNet
  Config: configs/xretinanet/xretinanet_r50_x19_1x.py
- Name: xretinanet_r18_x19_small
  In Collection: x-RetinaNet
  Config: configs/xretinanet/xretinanet_r18_x19_small.py
- Name: retinanet_r50_fpn_1anchor
  In Collection: x-RetinaNet
  Config: configs/xretinanet/retinanet_r50_fpn_1anchor.py
  Metadata:
    Results Quoted From: thesis, table 4.1
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 33.5
- Name: retinanet_r50_fpn_3anchors
  In Collection: x-RetinaNet
  Config: configs/xretinanet/retinanet_r50_fpn_3anchors.py
  Metadata:
    Results Quoted From: thesis, table 4.1
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 35.2
- Name: retinanet_r50_fpn_9anchors
  In Collection: x-RetinaNet
  Config: configs/xretinanet/retinanet_r50_fpn_9anchors.py
  Metadata:
    Results Quoted From: thesis, table 4.1
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 37.9
