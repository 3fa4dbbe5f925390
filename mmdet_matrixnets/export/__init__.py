"""Writing a trained model as ONNX."""

from .exporter import Report, export_onnx

__all__ = ["Report", "export_onnx"]
