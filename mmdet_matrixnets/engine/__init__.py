"""Running a config: processes, mixed precision, checkpoints and the work directory."""

from ..checkpoints import pretrained
from .amp import CpuAmpOptimWrapper
from .guards import FiniteLossHook, PruningCheckpointHook
from .runner import MatrixRunner
from .work_dir import WorkDirHook

__all__ = [
    "CpuAmpOptimWrapper",
    "FiniteLossHook",
    "MatrixRunner",
    "PruningCheckpointHook",
    "WorkDirHook",
    "pretrained",
]
