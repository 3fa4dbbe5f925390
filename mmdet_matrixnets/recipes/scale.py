"""``--scale``: show the model every image at one factor."""

from collections.abc import Sequence

from mmengine.config import Config, ConfigDict

from ..config import innermost
from ..datasets.scaling import at_scale


def use_scale(cfg: Config, factor: float, loaders: Sequence[str]) -> None:
    """Replace the resize of some of the "train", "val" and "test" pipelines."""
    for loader in loaders:
        if settings := cfg.get(f"{loader}_dataloader"):
            dataset = innermost(settings.dataset)
            dataset.pipeline = list(map(ConfigDict, at_scale(dataset.pipeline, factor)))


def use_checkpoints_scale(cfg: Config, checkpoint: dict) -> None:
    """Test at the ``--scale`` that a checkpoint was trained with, whichever config is named."""
    if factor := checkpoint["meta"].get("scale"):
        use_scale(cfg, factor, ["test"])
