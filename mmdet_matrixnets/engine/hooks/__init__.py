"""One hook for each job of a run."""

from .best_checkpoint import BestCheckpointHook
from .checkpoint_meta import CheckpointMetaHook
from .divergence import DivergenceHook
from .history import HistoryHook
from .inference import InferenceHook
from .owed_validation import OwedValidationHook
from .pictures import PicturesHook
from .progress_bar import ProgressBarHook
from .pruning import PruningCheckpointHook
from .report import ReportHook
from .saved_config import SavedConfigHook
from .seeding import SeedingHook
from .work_dir import WorkDirHook

__all__ = [
    "BestCheckpointHook",
    "CheckpointMetaHook",
    "DivergenceHook",
    "HistoryHook",
    "InferenceHook",
    "OwedValidationHook",
    "PicturesHook",
    "ProgressBarHook",
    "PruningCheckpointHook",
    "ReportHook",
    "SavedConfigHook",
    "SeedingHook",
    "WorkDirHook",
]

# What MatrixRunner adds to a config's default_hooks. Hooks of equal priority run in this order.
DEFAULT_HOOKS = {
    "divergence": "DivergenceHook",
    "seeding": "SeedingHook",
    "work_dir": "WorkDirHook",
    "saved_config": "SavedConfigHook",
    "best": "BestCheckpointHook",
    "history": "HistoryHook",
    "report": "ReportHook",
    "progress_bar": "ProgressBarHook",
    "checkpoint_meta": "CheckpointMetaHook",
    "inference": "InferenceHook",
    "owed_validation": "OwedValidationHook",
}
