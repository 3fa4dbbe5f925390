Import:
- configs/xaligned/metafile.yml
- configs/xcornernet/metafile.yml
- configs/xcornernet_lite/metafile.yml
- configs/xretinanet/metafile.yml
- configs/xgfl/metafile.yml
- configs/xmask_rcnn/metafile.yml
- configs/xrtmdet/metafile.yml
