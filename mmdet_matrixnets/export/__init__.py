"""Writing a trained model as ONNX."""

from ..compat.imports import importing_the_stack

with importing_the_stack():
    from .exporter import Report, export_onnx

__all__ = ["Report", "export_onnx"]
