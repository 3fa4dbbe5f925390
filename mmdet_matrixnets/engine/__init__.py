"""Running a config: processes, mixed precision, pretrained weights and the work directory."""

from . import pretrained
from .amp import CpuAmpOptimWrapper
from .hooks import WorkDirHook
from .runner import MatrixRunner

__all__ = ["CpuAmpOptimWrapper", "MatrixRunner", "WorkDirHook", "pretrained"]
