"""Running a config: processes, mixed precision, checkpoints and the work directory."""

from . import hooks
from .amp import CpuAmpOptimWrapper
from .runner import MatrixRunner
from .seeding import SeededBatchSampler

__all__ = ["CpuAmpOptimWrapper", "MatrixRunner", "SeededBatchSampler", "hooks"]
