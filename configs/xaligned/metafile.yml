# None of these has been trained on COCO.
Collections:
- Name: x-Aligned
  Metadata:
    Architecture:
    - MatrixNet
    - Task-aligned assignment
    - PAFPN
  README: configs/xaligned/README.md
Models:
- Name: xaligned_r18_x19
  In Collection: x-Aligned
  Config: configs/xaligned/xaligned_r18_x19.py
- Name: xaligned_dinov2s_x19
  In Collection: x-Aligned
  Config: configs/xaligned/xaligned_dinov2s_x19.py
- Name: xaligned_dinov2b_x19
  In Collection: x-Aligned
  Config: configs/xaligned/xaligned_dinov2b_x19.py
- Name: xaligned_mnv4_x19
  In Collection: x-Aligned
  Config: configs/xaligned/xaligned_mnv4_x19.py
- Name: xaligned_mnv4_x19_light
  In Collection: x-Aligned
  Config: configs/xaligned/xaligned_mnv4_x19_light.py
