"""Running a config: processes, mixed precision, checkpoints and the work directory."""

from . import hooks
from .amp import Bf16OptimWrapper
from .muon import MuonAdamW, MuonConstructor
from .repeated_views import RepeatedViewSampler
from .runner import MatrixRunner
from .seeding import SeededBatchSampler
from .timed_loop import TimedTrainLoop

__all__ = [
    "Bf16OptimWrapper",
    "MatrixRunner",
    "MuonAdamW",
    "MuonConstructor",
    "RepeatedViewSampler",
    "SeededBatchSampler",
    "TimedTrainLoop",
    "hooks",
]
