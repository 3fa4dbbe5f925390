"""ONNX's message for a model, without the package around it.

Importing onnx 1.24 takes 0.6 seconds, nearly all for ml_dtypes, which reading a file never uses.
Protobuf keeps one class for each message, so this is also ``onnx.ModelProto``.
"""

import runpy
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx import ModelProto
elif (_spec := find_spec("onnx")) and (
    _file := Path(_spec.origin).with_name("onnx_ml_pb2.py")
).exists():
    ModelProto = runpy.run_path(str(_file))["ModelProto"]
else:
    from onnx import ModelProto

__all__ = ["ModelProto"]
