"""Pick up what an earlier run left in its work directory."""

from pathlib import Path

from mmengine.config import Config, ConfigDict

from ..checkpoints.embedded_config import parse_printed_config, read_embedded_config
from ..checkpoints.reading import trained_classes
from ..config import innermost, load_config, nested_dicts, predicts_masks, set_num_classes
from ..datasets.scaling import step_type
from ..engine.work_dir import WorkDir, holds_run
from ..errors import InputError

_BASE = "mmdet_matrixnets::_base_/runtime.py"


def follow_move(cfg: Config, resuming: bool) -> None:
    """If this is the config that a run saved, point it at the directory that it now lies in."""
    path = Path(cfg.filename)
    home = path.parent
    is_printed = "launcher" in cfg and "_base_" not in path.read_text("utf-8")
    if not (is_printed and holds_run(home)):
        return
    # An edited copy may name another directory on purpose, for a new run.
    if resuming or WorkDir(home).owns(path.name):
        cfg.work_dir = str(home)
    _follow_annotations([value for _, value in cfg.items()], home)


def follow_aside(checkpoint: str | Path, work_dir: Path) -> str | Path:
    """Find weights that an interrupted run has moved aside, as it started from them."""
    path = Path(checkpoint)
    if path.exists() or path.parent.resolve() != work_dir.resolve():
        return checkpoint
    moved = (folder / path.name for folder in work_dir.glob("before_*"))
    return max(filter(Path.exists, moved), default=checkpoint)


def config_of_checkpoint(checkpoint: dict, source: str | Path, needs_data: bool) -> Config:
    """Make a config for testing from the one inside a checkpoint, which is never run as code.

    Args:
        needs_data: Take the validation split from the run, instead of leaving it to be set.
    """
    if "cfg" not in checkpoint["meta"]:
        raise InputError(f"{source} carries no config; name the one that it fits before it")
    embedded, home = read_embedded_config(checkpoint["meta"]["cfg"]), Path(source).parent
    classes = trained_classes(checkpoint)
    if classes:
        set_num_classes(embedded.model, len(classes))
    cfg = config_for_testing(embedded.model, embedded.pipeline, source, checkpoint["meta"]["cfg"])
    if needs_data:
        paths, scoring = data_of_run(checkpoint["meta"]["cfg"], home)
        cfg.test_dataloader.dataset.update(
            paths, metainfo={"classes": classes} if classes else None
        )
        cfg.test_evaluator.update(scoring)
    return cfg


def config_for_testing(model: dict, pipeline: list, source: str | Path, text: str = "") -> Config:
    """Make the config that tests the model of a file, on data that is yet to be set."""
    home, sampler = Path(source).parent, {"type": "DefaultSampler", "shuffle": False}
    dataset = {"type": "CocoFileDataset", "test_mode": True, "pipeline": pipeline}
    metric = ["bbox", "segm"] if predicts_masks(ConfigDict(model=model)) else "bbox"
    settings = {
        "model": model,
        "test_cfg": {"type": "TestLoop"},
        "test_dataloader": {"batch_size": 1, "sampler": sampler, "dataset": dataset},
        "test_evaluator": {"type": "RatioCocoMetric", "metric": metric},
        "work_dir": str(home if holds_run(home) else Path("work_dirs", "test")),
    }
    return Config(load_config(_BASE).to_dict() | settings, text or "\n", filename=str(source))


def data_of_run(embedded_text: str, home: Path, loader: str = "test") -> tuple[dict, dict]:
    """Return the paths of a run's "train", "val" or "test" split, and how the run was scored.

    ``best.pth`` holds no paths, so they come from the config that the run saved beside it.
    """
    saved = sorted(home.glob("*.py") if holds_run(home) else (), key=lambda p: -p.stat().st_mtime)
    model = read_embedded_config(embedded_text).model
    for text in [*(path.read_text("utf-8", "replace") for path in saved), embedded_text]:
        try:
            if read_embedded_config(text).model != model:
                continue
            values = ConfigDict(parse_printed_config(text))
            _follow_annotations(values, home)
            dataset = innermost(values[f"{loader}_dataloader"].dataset)
            evaluator = values.test_evaluator
            is_coco = step_type(dataset) in ("CocoDataset", "CocoFileDataset")
            if is_coco and Path(evaluator["ann_file"]).is_file():
                paths = ("data_root", "data_prefix", "ann_file")
                scoring = ("ann_file", "classwise", "proposal_nums")
                return (
                    {key: dataset[key] for key in paths if key in dataset},
                    {key: evaluator[key] for key in scoring if key in evaluator},
                )
        except (ValueError, LookupError, AttributeError, TypeError):
            continue  # This is some other file of the user's.
    raise InputError("the data that the checkpoint was validated on was not found; pass --data DIR")


def _follow_annotations(settings: object, home: Path) -> None:
    for part in nested_dicts(settings):
        old = Path(part.get("ann_file") or "")
        new = home / "annotations" / old.name
        is_runs_own = old.is_absolute() and old.parent.name == "annotations" and new.is_file()
        if is_runs_own and (not old.exists() or WorkDir(home).owns(new.relative_to(home))):
            part["ann_file"] = str(new.resolve())
