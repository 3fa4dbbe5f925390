"""Save the checkpoints that a run resumes from."""

from pathlib import Path
from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import is_main_process
from mmengine.hooks import CheckpointHook

from ...checkpoints.reading import numbered_checkpoints
from ..work_dir import POINTER, WorkDir


@HOOKS.register_module()
class PruningCheckpointHook(CheckpointHook):
    """``CheckpointHook`` that deletes only this package's files, and only after a whole save."""

    def __init__(self, max_keep_ckpts: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.keep = max_keep_ckpts

    def before_train(self, runner: Any) -> None:
        super().before_train(runner)
        if is_main_process():
            start = runner.epoch if self.by_epoch else runner.iter
            in_the_way = (name for step, name in self._saved().items() if step > start)
            WorkDir(self.out_dir).require_free(in_the_way)

    def _save_checkpoint_with_step(self, runner: Any, step: int, meta: dict) -> None:
        name = self.filename_tmpl.format(step)
        self.last_ckpt = self.file_backend.join_path(self.out_dir, name)
        runner.message_hub.update_info("last_ckpt", self.last_ckpt)
        runner.save_checkpoint(
            self.out_dir,
            name,
            save_optimizer=self.save_optimizer,
            save_param_scheduler=self.save_param_scheduler and runner.param_schedulers is not None,
            meta=meta,
            by_epoch=self.by_epoch,
            backend_args=self.backend_args,
            **self.args,
        )
        if not is_main_process():
            return
        if runner.out.is_free(POINTER):
            runner.out.write_text(POINTER, self.last_ckpt)
        if self.keep > 0:
            folder = WorkDir(self.out_dir)
            older = [name for number, name in self._saved().items() if number <= step]
            for name in filter(folder.owns, older[: -self.keep]):
                (folder.root / name).unlink()

    def _saved(self) -> dict[int, str]:
        found = numbered_checkpoints(Path(self.out_dir), self.filename_tmpl)
        return {step: path.name for step, path in found.items()}
