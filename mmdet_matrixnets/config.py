"""Find a config by name, and look through one."""

from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

from mmengine.config import Config

from .compat.config_files import read_config_file
from .errors import InputError

_PREFIX = "mmdet_matrixnets::"


def load_config(name: str | Path) -> Config:
    """Read a config from a path, by a shipped config's name, or as ``mmdet::folder/file.py``.

    It may inherit from a shipped config as ``mmdet_matrixnets::name``.
    """
    path = _locate(str(name))
    if path.suffix not in (".py", ".json", ".yaml", ".yml"):
        raise InputError(f"{name} is not a config, whose name would end in .py")
    return read_config_file(path, _PREFIX, _locate)


def _locate(name: str) -> Path:
    root = Path(str(files("mmdet_matrixnets.configs")))
    if name.startswith("mmdet::"):
        path = Path(str(files("mmdet")), ".mim", "configs", name.removeprefix("mmdet::"))
    else:
        path = root / name.removeprefix(_PREFIX) if name.startswith(_PREFIX) else Path(name)
    if path.is_file():
        return path
    shipped = {file.stem: file for file in sorted(root.glob("[!_]*/*.py"))}
    shipped["xretinanet_r18_x19_gn_small"] = shipped["xretinanet_r18_x19_small"]
    stem = name.removeprefix(_PREFIX).removesuffix(".py")
    if stem not in shipped:
        raise InputError(f"{name} is not a file, nor one of: {', '.join(shipped)}")
    return shipped[stem]


def predicts_masks(cfg: Config) -> bool:
    return any(part.get("mask_head") for part in nested_dicts(cfg.model))


def set_num_classes(model: dict, count: int) -> None:
    for part in nested_dicts(model):
        if "num_classes" in part:
            part["num_classes"] = count


def nested_dicts(node: Any) -> Iterator[dict]:
    """Yield a part of a config, if it is a dict, and every dict within it."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from nested_dicts(child)


def innermost(dataset: Any) -> Any:
    """Return the config of the data set within wrappers such as ``RepeatDataset``."""
    while "dataset" in dataset:
        dataset = dataset["dataset"]
    return dataset
