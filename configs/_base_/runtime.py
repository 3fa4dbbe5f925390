_base_ = "mmdet::_base_/default_runtime.py"

custom_imports = dict(imports=["mmdet_matrixnets.register"])
runner_type = "MatrixRunner"
default_hooks = dict(checkpoint=dict(max_keep_ckpts=2))
