"""Save the config that a run follows."""

from itertools import chain, count
from pathlib import Path
from typing import Any

from mmdet.registry import HOOKS
from mmengine.config import Config
from mmengine.dist import master_only
from mmengine.hooks import Hook


def saved_config_name(runner: Any) -> str:
    """Return the config's own name or, if a file of the user's has that, one that is free."""
    stem = Path(runner.cfg.filename or "config").stem
    endings = chain(["", "_run"], (f"_run{number}" for number in count(2)))
    return next(filter(runner.out.is_free, (f"{stem}{ending}.py" for ending in endings)))


@HOOKS.register_module()
class SavedConfigHook(Hook):
    """Write the config, with its data and classes, into the work directory."""

    priority = "LOW"

    @master_only
    def before_train(self, runner: Any) -> None:
        # The checkpoint that this run resumed from will be pruned.
        anew = {"resume": False, "load_from": None} if runner.resumed_from else {}
        text = Config(runner.cfg.to_dict() | anew).pretty_text
        runner.out.write_text(saved_config_name(runner), text)
