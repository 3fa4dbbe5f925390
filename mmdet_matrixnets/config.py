"""Find a config by name, and look through one."""

from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

from mmengine.config import Config

from .compat.config_files import lending_pkg_resources
from .errors import InputError


def load_config(name: str | Path) -> Config:
    """Read a config from a path, by a shipped config's name, or as ``mmdet::folder/file.py``."""
    name = str(name)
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
    with lending_pkg_resources():
        return Config.fromfile(path)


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
