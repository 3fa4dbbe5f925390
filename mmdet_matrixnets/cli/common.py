"""What ``train`` and ``test`` share: their options, the config file and the runner."""

import argparse
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import torch.distributed
from mmengine.config import Config, DictAction
from mmengine.registry import RUNNERS
from mmengine.runner import Runner

from .. import register  # noqa: F401
from ..config import nested_dicts

_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
)


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a config file, or the name of a shipped config")
    parser.add_argument("--data", type=Path, metavar="DIR", help="a folder of images and labels")
    parser.add_argument("--work-dir", metavar="DIR", help="default: work_dirs/<config name>")
    parser.add_argument("--amp", action="store_true", help="use mixed precision, on GPU or CPU")
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action=DictAction,
        default={},
        metavar="KEY=VALUE",
        help="override settings, such as model.layout.layers=13",
    )
    parser.add_argument(
        "--launcher",
        choices=["none", "pytorch", "slurm", "mpi"],
        default="pytorch" if "TORCHELASTIC_RUN_ID" in os.environ else "none",
        help="what started the processes; torchrun is detected",
    )


def parse_verb(verb: ModuleType, *argv: str) -> argparse.Namespace:
    """Parse the arguments of one verb, to call it from Python."""
    parser = argparse.ArgumentParser()
    verb.add_arguments(parser)
    return parser.parse_args(argv)


def work_dir_of(cfg: Config, args: argparse.Namespace) -> Path:
    default = Path("work_dirs", Path(cfg.filename).stem)
    return Path(args.work_dir or args.cfg_options.get("work_dir") or cfg.get("work_dir") or default)


def processes(args: argparse.Namespace) -> tuple[int, int]:
    """Return this process's rank and the number of processes, before they have joined."""
    for rank, count in _LAUNCHERS if args.launcher != "none" else ():
        if count in os.environ:
            return int(os.environ.get(rank, 0)), int(os.environ[count])
    return 0, 1


def apply_run_arguments(cfg: Config, args: argparse.Namespace) -> None:
    """Apply the shared options but ``--data`` and ``--amp``, which depend on the verb."""
    cfg.merge_from_dict(args.cfg_options)
    cfg.launcher = args.launcher
    cfg.work_dir = str(work_dir_of(cfg, args))
    cfg.setdefault("runner_type", "MatrixRunner")
    cfg.default_hooks.setdefault("work_dir", {"type": "WorkDirHook"})
    for part in nested_dicts([cfg.get("val_evaluator"), cfg.get("test_evaluator")]):
        counts_recall = "proposal" in str(part.get("metric"))
        if part.get("type") == "CocoMetric" and part.get("ann_file") and not counts_recall:
            part["type"] = "RatioCocoMetric"
    # A stock config that is saved with these changes must find their components again.
    cfg.setdefault("custom_imports", {"imports": ["mmdet_matrixnets.register"]})


@contextlib.contextmanager
def open_runner(cfg: Config) -> Iterator[Runner]:
    """Build the config's runner, and leave its process group afterwards."""
    # The runner prints its config at the start and into each checkpoint, and yapf takes a second.
    yield RUNNERS.build(Config(cfg.to_dict(), filename=cfg.filename, format_python_code=False))
    if torch.distributed.is_initialized():
        # A process that exits straight after a collective can abort, as gloo is still freeing it.
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
