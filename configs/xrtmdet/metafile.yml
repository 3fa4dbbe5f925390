# None of these has been trained on COCO.
Collections:
- Name: x-RTMDet
  Metadata:
    Architecture:
    - MatrixNet
    - CSPNeXt
    - CSPNeXtPAFPN
  README: configs/xrtmdet/README.md
Models:
- Name: xrtmdet_tiny_x15
  In Collection: x-RTMDet
  Config: configs/xrtmdet/xrtmdet_tiny_x15.py
- Name: xrtmdet_s_x15
  In Collection: x-RTMDet
  Config: configs/xrtmdet/xrtmdet_s_x15.py
- Name: xrtmdet_m_x15
  In Collection: x-RTMDet
  Config: configs/xrtmdet/xrtmdet_m_x15.py
- Name: xrtmdet_l_x15
  In Collection: x-RTMDet
  Config: configs/xrtmdet/xrtmdet_l_x15.py
