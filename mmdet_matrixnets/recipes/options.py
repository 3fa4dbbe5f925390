"""What can be asked of a run. The commands' options have the same names."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import InputError

_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
)


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The options that :func:`train` and :func:`evaluate` share, and describe."""

    config: str | Path | None = None
    data: str | Path | None = None
    work_dir: str | Path | None = None
    scale: float | None = None
    amp: bool = False
    cfg_options: Mapping[str, Any] = field(default_factory=dict)
    launcher: str = "none"

    @property
    def rank(self) -> int:
        return self._process()[0]

    @property
    def processes(self) -> int:
        return self._process()[1]

    def _process(self) -> tuple[int, int]:
        """Return this process's rank and the number of processes, before they have joined."""
        for rank, count in _LAUNCHERS if self.launcher != "none" else ():
            if count in os.environ:
                return int(os.environ.get(rank, 0)), int(os.environ[count])
        return 0, 1


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(RunOptions):
    epochs: int | None = None
    minutes: float | None = None
    light: bool = False
    flip: bool = True
    seed: int | None = None
    resume: bool | str | Path = False
    load_from: str | Path | None = None
    auto_scale_lr: bool = False
    tensorboard: bool = False

    def __post_init__(self) -> None:
        if self.config is None and self.data is None:
            raise InputError("name a config, or a folder with --data, or both")
        if self.epochs is not None and self.epochs < 1:
            raise InputError(f"--epochs must be at least 1, got {self.epochs}")
        if self.minutes is not None and not self.minutes > 0:
            raise InputError(f"--minutes must be above 0, got {self.minutes}")
        if self.light and self.config is not None:
            raise InputError("--light chooses the config, so name none")
        if self.seed is not None and not 0 <= self.seed < 2**31:
            raise InputError(f"--seed must be from 0 to {2**31 - 1}, got {self.seed}")


@dataclass(frozen=True, kw_only=True)
class EvaluationOptions(RunOptions):
    checkpoint: str | Path
    split: str | None = None
    metrics: str | Sequence[str] | None = None
    tta: bool = False
    format_only: bool = False
    show_dir: str | Path | None = None

    def __post_init__(self) -> None:
        if self.split not in (None, "train", "val", "test", "all"):
            raise InputError(f"--split must be train, val, test or all, got {self.split!r}")
        asked = [self.metrics] if isinstance(self.metrics, str) else self.metrics or []
        if not set(asked) <= {"bbox", "segm"}:
            raise InputError(f"the metrics must be bbox, segm or both, got {self.metrics!r}")
        if self.split and self.data is None:
            raise InputError("--split needs --data")


def detect_launcher() -> str:
    """Return "pytorch" under torchrun, and else "none"."""
    return "pytorch" if "TORCHELASTIC_RUN_ID" in os.environ else "none"
