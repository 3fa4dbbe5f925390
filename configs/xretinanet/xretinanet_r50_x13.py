_base_ = "./xretinanet_r50_x19.py"

model = dict(layout=dict(layers=13))
