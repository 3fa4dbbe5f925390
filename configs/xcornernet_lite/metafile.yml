# Every result is quoted from the authors. None was measured with this package.
Collections:
- Name: x-CornerNet-Lite
  Metadata:
    Training Data: COCO
    Architecture:
    - MatrixNet
    - FPN
    - ResNet
  Paper:
    Title: 'MatrixNets: A New Scale and Aspect Ratio Aware Architecture for Object Detection'
    URL: https://arxiv.org/abs/2001.03194
  README: configs/xcornernet_lite/README.md
Models:
- Name: xcornernet_lite_r50_x19
  In Collection: x-CornerNet-Lite
  Config: configs/xcornernet_lite/xcornernet_lite_r50_x19.py
  Metadata:
    Results Quoted From: paper, table 3
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 41.0
- Name: xcornernet_lite_r50_x5
  In Collection: x-CornerNet-Lite
  Config: configs/xcornernet_lite/xcornernet_lite_r50_x5.py
  Metadata:
    Results Quoted From: paper, table 3
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 35.9
- Name: xcornernet_lite_r50_x13
  In Collection: x-CornerNet-Lite
  Config: configs/xcornernet_lite/xcornernet_lite_r50_x13.py
  Metadata:
    Results Quoted From: thesis, table 4.4
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 38.2
- Name: xcornernet_lite_r50_x19_range16-32
  In Collection: x-CornerNet-Lite
  Config: configs/xcornernet_lite/xcornernet_lite_r50_x19_range16-32.py
  Metadata:
    Results Quoted From: paper, table 3
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 38.4
- Name: xcornernet_lite_r50_x19_crop512
  In Collection: x-CornerNet-Lite
  Config: configs/xcornernet_lite/xcornernet_lite_r50_x19_crop512.py
  Metadata:
    Results Quoted From: paper, table 3
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 40.3
- Name: xcornernet_lite_r101_x19
  In Collection: x-CornerNet-Lite
  Config: configs/xcornernet_lite/xcornernet_lite_r101_x19.py
  Metadata:
    Results Quoted From: thesis, table 4.5
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 42.3
- Name: xcornernet_lite_r152_x19
  In Collection: x-CornerNet-Lite
  Config: configs/xcornernet_lite/xcornernet_lite_r152_x19.py
  Metadata:
    Results Quoted From: thesis, table 4.5
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 43.6
- Name: xcornernet_lite_r50_x19_authors
  In Collection: x-CornerNet-Lite
  Config: configs/xcornernet_lite/xcornernet_lite_r50_x19_authors.py
  Metadata:
    Results Quoted From: paper, table 3
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 41.0
- Name: xcornernet_lite_r152_x19_authors
  In Collection: x-CornerNet-Lite
  Config: configs/xcornernet_lite/xcornernet_lite_r152_x19_authors.py
  Metadata:
    Results Quoted From: paper, table 1
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 43.6
- Name: xcornernet_lite_r18_x19_small
  In Collection: x-CornerNet-Lite
  Config: configs/xcornernet_lite/xcornernet_lite_r18_x19_small.py
- Name: xcornernet_lite_r18_x5_small
  In Collection: x-CornerNet-Lite
  Config: configs/xcornernet_lite/xcornernet_lite_r18_x5_small.py
