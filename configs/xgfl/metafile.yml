# None of these has been trained on COCO.
Collections:
- Name: x-GFL
  Metadata:
    Architecture:
    - MatrixNet
    - Generalized Focal Loss
    - FPN
    - ResNet
  README: configs/xgfl/README.md
Models:
- Name: xgfl_r50_x19
  In Collection: x-GFL
  Config: configs/xgfl/xgfl_r50_x19.py
- Name: xgfl_r50_x19_fast
  In Collection: x-GFL
  Config: configs/xgfl/xgfl_r50_x19_fast.py
- Name: xgfl_r18_x19_small
  In Collection: x-GFL
  Config: configs/xgfl/xgfl_r18_x19_small.py
