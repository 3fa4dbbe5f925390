"""What ``train`` and ``test`` share: their options, the config file and the runner."""

import argparse
import contextlib
import os
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from types import ModuleType
from typing import Any

import torch.distributed
from mmengine.config import Config, DictAction
from mmengine.registry import RUNNERS
from mmengine.runner import Runner

from .. import register  # noqa: F401
from ..errors import InputError


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a config file, or the name of a shipped config")
    parser.add_argument("--data", type=Path, metavar="DIR", help="a COCO-format folder")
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


def load_config(name: str) -> Config:
    """Read a config from a path, by a shipped config's name, or as ``mmdet::folder/file.py``."""
    if name.startswith("mmdet::"):
        path = Path(str(files("mmdet")), ".mim", "configs", name.removeprefix("mmdet::"))
    else:
        path = Path(name)
    if not path.is_file():
        root = Path(str(files("mmdet_matrixnets.configs")))
        shipped = {file.stem: file for file in sorted(root.glob("[!_]*/*.py"))}
        stem = name.removesuffix(".py")
        if stem not in shipped:
            raise InputError(f"{name} is not a file, nor one of: {', '.join(shipped)}")
        path = shipped[stem]
    return Config.fromfile(path)


def apply_run_arguments(cfg: Config, args: argparse.Namespace) -> None:
    """Apply the shared options but ``--data`` and ``--amp``, which depend on the verb."""
    cfg.merge_from_dict(args.cfg_options)
    cfg.launcher = args.launcher
    default = Path("work_dirs", Path(cfg.filename).stem)
    cfg.work_dir = args.work_dir or cfg.get("work_dir") or str(default)
    cfg.setdefault("runner_type", "MatrixRunner")
    cfg.default_hooks.setdefault("work_dir", {"type": "WorkDirHook"})
    for part in nested_dicts([cfg.get("val_evaluator"), cfg.get("test_evaluator")]):
        counts_recall = "proposal" in str(part.get("metric"))
        if part.get("type") == "CocoMetric" and part.get("ann_file") and not counts_recall:
            part["type"] = "RatioCocoMetric"
    # A stock config that is saved with these changes must find their components again.
    cfg.setdefault("custom_imports", {"imports": ["mmdet_matrixnets.register"]})


def predicts_masks(cfg: Config) -> bool:
    return any(part.get("mask_head") for part in nested_dicts(cfg.model))


def nested_dicts(node: Any) -> Iterator[dict]:
    """Yield a part of a config, if it is a dict, and every dict within it."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from nested_dicts(child)


@contextlib.contextmanager
def open_runner(cfg: Config) -> Iterator[Runner]:
    """Build the config's runner, and leave its process group afterwards."""
    yield RUNNERS.build(cfg)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
