"""Make a work directory ready for a run."""

from pathlib import Path
from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import barrier, is_main_process, master_only
from mmengine.hooks import Hook

from ...checkpoints.reading import last_whole_checkpoint
from ..work_dir import RESULTS, REVIEW
from .saved_config import saved_config_name


@HOOKS.register_module()
class WorkDirHook(Hook):
    """Lock the directory. Unless the run continues the one in it, move that one's results aside."""

    priority = "LOW"

    def before_train(self, runner: Any) -> None:
        barrier()  # Another process may still be reading a file that is about to move.
        if not is_main_process():
            return
        out, source = runner.out, runner.resumed_from
        if not out.claim():
            runner.logger.info("This file system has no locks; run one job per work directory.")
        out.require_free(name for name in RESULTS if not (source and name == REVIEW))
        last = last_whole_checkpoint(out.root)
        if (last and source == last.resolve()) or not (earlier := out.earlier_results()):
            return
        config = filter(out.owns, [saved_config_name(runner)])
        aside = out.move_aside([*earlier, *config], runner.timestamp)
        runner.logger.info(f"Moved the results of an earlier run to {aside}")
        start = Path(runner.cfg.get("load_from") or "").resolve()
        if not source and start.parent == out.root.resolve() and start.name in earlier:
            runner.cfg.load_from = str(aside / start.name)
        if source and source.parent == out.root.resolve() and source.name in earlier:
            runner.resumed_from = aside / source.name
            out.copy_in(runner.resumed_from)

    @master_only
    def after_run(self, runner: Any) -> None:
        runner.out.release()
