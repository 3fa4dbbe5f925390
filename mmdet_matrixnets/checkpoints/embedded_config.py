"""Read the config inside a checkpoint as data. MMEngine would run it as Python."""

import ast
import math
from typing import Any

from mmdet.registry import MODELS, TASK_UTILS, TRANSFORMS
from mmengine.config import ConfigDict

from ..compat.imports import importing_the_stack
from ..config import innermost
from ..errors import InputError

# Types that mmcv looks up outside the registries, in one case with eval().
_UNREGISTERED = {"nms": ("nms", "soft_nms"), "roi_layer": ("RoIAlign", "RoIPool")}
# These fetch weights, import packages or reach remote storage.
_DROPPED = ("init_cfg", "pretrained", "_scope_", "backend_args", "file_client_args")
# Prediction follows these without importing MMDetection's transforms, which takes half a second.
_USUAL_STEPS = (
    *("LoadImageFromFile", "LoadAnnotations", "PackDetInputs"),
    *("Resize", "ShrinkToFit", "ScaleImage", "CenterOnCanvas"),
)
# These evaluate an argument, or run or unpickle a file that one names.
_REFUSED = (
    "AppearanceFreeLink",
    "CameraMotionCompensation",
    "KnowledgeDistillationSingleStageDetector",
    "LAD",
)


def read_embedded_config(text: str) -> ConfigDict:
    """Return the ``model`` and the test ``pipeline`` of a config that MMEngine has printed.

    Raises:
        InputError: If the text is more than assignments of plain values, or if those two parts
            name anything but registered components.
    """
    try:
        values = parse_printed_config(text)
        dataset = innermost(values["test_dataloader"]["dataset"])
        parts = {"model": values["model"], "pipeline": dataset["pipeline"]}
    except (ValueError, TypeError, KeyError):
        raise InputError(
            "the checkpoint's config is not plain data with a model and a test pipeline, and is "
            "never run as code. Name the config that it was trained with, as --config."
        ) from None
    return ConfigDict(_checked(parts))


def read_embedded_values(text: str, *names: str) -> dict:
    """Return those of the named values that a config of any age states as plain data.

    Raises:
        InputError: If one names anything but registered components.
    """
    try:
        statements = ast.parse(text).body
        targets = (
            ast.unparse(s.targets[0]) if isinstance(s, ast.Assign) else "" for s in statements
        )
        pairs = zip(statements, targets, strict=True)
        values = dict(_assignment(statement) for statement, name in pairs if name in names)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return {}
    return _checked(values)


def parse_printed_config(text: str) -> dict:
    """Return all values of a config that MMEngine has printed, unchecked and so not to be built.

    Raises:
        ValueError: If the text is more than assignments of plain values.
    """
    try:
        return dict(map(_assignment, ast.parse(text).body))
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError("the config is not plain data") from error


def _assignment(statement: ast.stmt) -> tuple[str, Any]:
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            return name, _value(value)
    raise ValueError


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=args, keywords=keywords):
            return dict(*map(_value, args)) | {k.arg: _value(k.value) for k in keywords}
        case ast.Dict(keys=keys, values=values):
            return {_value(k): _value(v) for k, v in zip(keys, values, strict=True) if k}
        case ast.List(elts=items):
            return list(map(_value, items))
        case ast.Tuple(elts=items):
            return tuple(map(_value, items))
        case ast.Name(id="inf"):
            return math.inf
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_value(operand)
    return ast.literal_eval(node)


def _checked(node: Any, key: str = "") -> Any:
    if isinstance(node, list | tuple):
        return type(node)(_checked(child, key) for child in node)
    if not isinstance(node, dict):
        return node
    for name in node.keys() & {"type", "resize_type"}:
        kind = node[name]
        allowed = kind in _UNREGISTERED[key] if key in _UNREGISTERED else _is_registered(kind)
        if not allowed:
            raise InputError(
                f"the checkpoint's config names {kind!r}, which is not a registered component that "
                "is safe to build. If you trust it, name a config file that has it, as --config."
            )
    return {name: _checked(child, name) for name, child in node.items() if name not in _DROPPED}


def _is_registered(kind: Any) -> bool:
    """``Registry.get`` would import any name that it does not know."""
    name = str(kind).removeprefix("mmdet.")
    if name in _USUAL_STEPS:
        return True
    for registry in (MODELS, TASK_UTILS, TRANSFORMS):
        with importing_the_stack():
            registry.import_from_location()
        if name in registry.module_dict or name in registry.parent.module_dict:
            return name not in _REFUSED
    return False
