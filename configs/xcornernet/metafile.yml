# Every result is quoted from the authors. None was measured with this package.
Collections:
- Name: x-CornerNet
  Metadata:
    Training Data: COCO
    Architecture:
    - MatrixNet
    - FPN
    - ResNet
  Paper:
    Title: 'MatrixNets: A New Scale and Aspect Ratio Aware Architecture for Object Detection'
    URL: https://arxiv.org/abs/2001.03194
  README: configs/xcornernet/README.md
Models:
- Name: xcornernet_r50_x19
  In Collection: x-CornerNet
  Config: configs/xcornernet/xcornernet_r50_x19.py
  Metadata:
    Results Quoted From: thesis, table 4.3
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 41.3
- Name: xcornernet_r50_x5
  In Collection: x-CornerNet
  Config: configs/xcornernet/xcornernet_r50_x5.py
- Name: xcornernet_r50_x13
  In Collection: x-CornerNet
  Config: configs/xcornernet/xcornernet_r50_x13.py
- Name: xcornernet_r101_x19
  In Collection: x-CornerNet
  Config: configs/xcornernet/xcornernet_r101_x19.py
- Name: xcornernet_r152_x19
  In Collection: x-CornerNet
  Config: configs/xcornernet/xcornernet_r152_x19.py
  Metadata:
    Results Quoted From: paper, table 1
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 44.7
- Name: xcornernet_r50_x19_authors
  In Collection: x-CornerNet
  Config: configs/xcornernet/xcornernet_r50_x19_authors.py
  Metadata:
    Results Quoted From: thesis, table 4.3
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 41.3
- Name: xcornernet_r152_x19_authors
  In Collection: x-CornerNet
  Config: configs/xcornernet/xcornernet_r152_x19_authors.py
  Metadata:
    Results Quoted From: paper, table 1
  Results:
  - Task: Object Detection
    Dataset: COCO
    Metrics:
      box AP: 44.7
- Name: xcornernet_r18_x19_small
  In Collection: x-CornerNet
  Config: configs/xcornernet/xcornernet_r18_x19_small.py
