"""MMDetection's published models of the families on which a matrix can be grown."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

import yaml

_FOLDERS = ("rtmdet", "gfl", "retinanet", "mask_rcnn", "faster_rcnn")


class Published(NamedTuple):
    """A model's config, as ``load_config`` names it, and the URL of its weights."""

    config: str
    url: str


@cache
def published_models() -> dict[str, Published]:
    """Return the models by name and by alias, from the index that MMDetection installs."""
    models: dict[str, Published] = {}
    for folder in _FOLDERS:
        index = files("mmdet").joinpath(f".mim/configs/{folder}/metafile.yml").read_text("utf-8")
        for entry in yaml.safe_load(index)["Models"]:
            if "Weights" in entry:
                config = entry["Config"].replace("configs/", "mmdet::", 1)
                aliases = entry.get("Alias", [])
                names = [entry["Name"], *([aliases] if isinstance(aliases, str) else aliases)]
                models |= dict.fromkeys(names, Published(config, entry["Weights"]))
    return models
