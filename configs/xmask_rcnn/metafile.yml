# Every result is quoted from the authors. None was measured with this package.
Collections:
- Name: x-Mask R-CNN
  Metadata:
    Training Data: COCO
    Architecture:
    - MatrixNet
    - FPN
    - ResNet
  Paper:
    Title: Improving Object Detection with MatrixNets
  README: configs/xmask_rcnn/README.md
Models:
- Name: xmask_rcnn_r50_x19
  In Collection: x-Mask R-CNN
  Config: configs/xmask_rcnn/xmask_rcnn_r50_x19.py
  Metadata:
    Results Quoted From: thesis, table 4.6
  Results:
  - Task: Instance Segmentation
    Dataset: COCO
    Metrics:
      AP: 32.8
- Name: xmask_rcnn_r50_x19_mel
  In Collection: x-Mask R-CNN
  Config: configs/xmask_rcnn/xmask_rcnn_r50_x19_mel.py
  Metadata:
    Results Quoted From: thesis, table 4.6
  Results:
  - Task: Instance Segmentation
    Dataset: COCO
    Metrics:
      AP: 33.3
- Name: xmask_rcnn_r50_x19_pool5x10
  In Collection: x-Mask R-CNN
  Config: configs/xmask_rcnn/xmask_rcnn_r50_x19_pool5x10.py
- Name: xmask_rcnn_r50_x19_1x
  In Collection: x-Mask R-CNN
  Config: configs/xmask_rcnn/xmask_rcnn_r50_x19_1x.py
- Name: xmask_rcnn_r18_x19_small
  In Collection: x-Mask R-CNN
  Config: configs/xmask_rcnn/xmask_rcnn_r18_x19_small.py
- Name: mask_rcnn_r50_fpn
  In Collection: x-Mask R-CNN
  Config: configs/xmask_rcnn/mask_rcnn_r50_fpn.py
  Metadata:
    Results Quoted From: thesis, table 4.6
  Results:
  - Task: Instance Segmentation
    Dataset: COCO
    Metrics:
      AP: 34.1
- Name: mask_rcnn_r50_fpn_mel
  In Collection: x-Mask R-CNN
  Config: configs/xmask_rcnn/mask_rcnn_r50_fpn_mel.py
  Metadata:
    Results Quoted From: thesis, table 4.6
  Results:
  - Task: Instance Segmentation
    Dataset: COCO
    Metrics:
      AP: 34.4
