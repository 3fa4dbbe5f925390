_base_ = "./xcornernet_lite_r18_x19_small.py"

model = dict(layout=dict(layers=5))
