"""MMEngine's runner, made to work on CPUs as it does on GPUs."""

import logging
import re
import time
import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch.distributed
from mmengine.device import get_device
from mmengine.dist import master_only
from mmengine.logging import MMLogger
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.registry import RUNNERS
from mmengine.runner import Runner
from torch import nn

from ..checkpoints.fine_tuning import describe_change, fine_tuning_weights
from ..checkpoints.fit_check import check_fits, check_pretrained, check_resumable, unwrap
from ..checkpoints.reading import last_whole_checkpoint, read_checkpoint
from ..checkpoints.schemes import with_plain_loading
from ..compat.allocator import reuse_freed_memory
from ..compat.guards import guard_model
from ..compat.precision import amp_dtype
from ..files import replacing
from ..models import check_layout
from ..models.streaming import limit_whole_inputs
from .amp import adapt_loop, adapt_wrapper
from .hooks import DEFAULT_HOOKS
from .joining import join_processes
from .param_groups import merge_equal_groups
from .work_dir import WorkDir

# Messages that every run repeats, a thousand lines in all. They go to the log file only.
_ROUTINE_MESSAGE = re.compile(
    r"\n-----|Config:|Distributed training is not used|Hooks will be executed|Exp name:|Loads ch"
    r'|paramwise_options|\S+ is skipped since|"FileClient" will|"HardDiskBackend" is'
    r"|Advance dataloader|load model from"
)


@RUNNERS.register_module()
class MatrixRunner(Runner):
    """A runner for any MMDetection model; select it with ``runner_type = "MatrixRunner"``.

    Without a GPU, processes join over gloo. Mixed precision is bfloat16 where the device has it.
    Checkpoints are written whole or not at all, are read as plain data, and must fit the model;
    only ``load_from`` in training may have other classes or layers. ``channels_last = True`` puts
    a stock model in that memory format. All else is done by the hooks in ``DEFAULT_HOOKS``.

    Attributes:
        began: When the run started, by ``time.monotonic``.
        resumed_from: The checkpoint that the run continues, in the folder that has its history.
        history: The losses, the validations and the best evaluation, which the hooks fill in.
    """

    _resume: bool
    _load_from: str | None
    _train_dataloader: Any
    _fine_tunes = False
    _unmerged_groups: Sequence[dict] = ()
    resumed_from: Path | None = None

    @cached_property
    def out(self) -> WorkDir:
        return WorkDir(self.work_dir)

    @cached_property
    def history(self) -> dict[str, Any]:
        return {"losses": [], "validations": [], "best": None}

    def setup_env(self, env_cfg: dict) -> None:
        self.began = time.monotonic()
        if self.distributed and not torch.distributed.is_initialized():
            join_processes(self.launcher, env_cfg.get("dist_cfg", {}))
        if _on_cpu():
            reuse_freed_memory()
        elif get_device() == "cuda":  # MMEngine's validation and test loops take this default.
            torch.set_autocast_dtype("cuda", amp_dtype("cuda"))
        super().setup_env(env_cfg)

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        for handler in logger.handlers:
            if not isinstance(handler, logging.FileHandler):
                handler.addFilter(lambda record: not _ROUTINE_MESSAGE.match(str(record.msg)))
        return logger

    def build_model(self, model: Any) -> nn.Module:
        return super().build_model(with_plain_loading(model) if isinstance(model, dict) else model)

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        # The option's successor does not exist in every PyTorch that this package supports.
        warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated", FutureWarning)
        check_layout(model)
        limit_whole_inputs(unwrap(model))
        if self.cfg.get("channels_last"):
            model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        if not (self.distributed and _on_cpu()):
            model = super().wrap_model(model_wrapper_cfg, model)
            guard_model(model)
            return model
        if self.cfg.get("sync_bn") or any(isinstance(m, nn.SyncBatchNorm) for m in model.modules()):
            self.logger.info("SyncBN needs GPUs; each process uses its own batch statistics.")
        options = {
            "broadcast_buffers": False,
            "find_unused_parameters": self.cfg.get("find_unused_parameters", False),
        } | dict(model_wrapper_cfg or {})
        options.pop("type", None)
        model = revert_sync_batchnorm(model)
        guard_model(model)
        return MMDistributedDataParallel(model, **options)

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        if not isinstance(optim_wrapper, dict):
            return super().build_optim_wrapper(optim_wrapper)
        wrapper = super().build_optim_wrapper(adapt_wrapper(optim_wrapper, get_device()))
        if isinstance(optimizer := getattr(wrapper, "optimizer", None), torch.optim.Optimizer):
            self._unmerged_groups = optimizer.param_groups
            merge_equal_groups(optimizer)
        return wrapper

    def build_train_loop(self, loop: Any) -> Any:
        loader = self._train_dataloader
        if isinstance(loop, dict) and isinstance(loader, dict):
            loader.setdefault("batch_size", 1)
            loader["batch_sampler"] = {
                "type": "SeededBatchSampler",
                "batches": loader.get("batch_sampler"),
                "drop_last": loader.pop("drop_last", False),
                "seed": self.seed,
                "endless": "max_iters" in loop,
            }
        return super().build_train_loop(loop)

    def build_val_loop(self, loop: Any) -> Any:
        return super().build_val_loop(adapt_loop(loop))

    def build_test_loop(self, loop: Any) -> Any:
        return super().build_test_loop(adapt_loop(loop))

    def dump_config(self) -> None:
        """Leave this to ``SavedConfigHook``, so that no other file is overwritten."""

    def register_default_hooks(self, hooks: dict | None = None) -> None:
        hooks = {name: {"type": kind} for name, kind in DEFAULT_HOOKS.items()} | dict(hooks or {})
        checkpoint = hooks.get("checkpoint", {"type": "CheckpointHook", "interval": 1})
        if isinstance(checkpoint, dict) and checkpoint.get("type") == "CheckpointHook":
            hooks["checkpoint"] = {**checkpoint, "type": "PruningCheckpointHook"}
        super().register_default_hooks(hooks)

    def train(self) -> nn.Module:
        if self._resume and not self._load_from:
            last = last_whole_checkpoint(Path(self.work_dir))
            self._load_from = str(last) if last else None
        self._resume = bool(self._resume and self._load_from)
        self._fine_tunes = not self._resume
        for module in self.model.modules():
            init_cfg = getattr(module, "init_cfg", None)
            if isinstance(init_cfg, dict) and init_cfg.get("type") == "Pretrained":
                if self._load_from:
                    module.init_cfg = None  # type: ignore[assignment]
                else:
                    check_pretrained(module, init_cfg)
        return super().train()

    def resume(self, filename: str, *args: Any, **kwargs: Any) -> None:
        super().resume(filename, *args, **kwargs)
        self.resumed_from = Path(filename).resolve()

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict:
        checkpoint = read_checkpoint(filename)
        classes = (self.visualizer.dataset_meta or {}).get("classes") or ()
        if self._fine_tunes:
            weights = fine_tuning_weights(checkpoint, self.model, self.cfg.model, classes)
            checkpoint["state_dict"] = weights
            if change := describe_change(checkpoint, classes):
                self.logger.info(change)
        else:
            check_fits(checkpoint, self.model, classes)
        if self._resume:
            check_resumable(checkpoint, self)
            # The state of an optimiser and its schedulers fits only the groups that it had.
            saved_groups = checkpoint["optimizer"].get("param_groups")
            if saved_groups and len(saved_groups) == len(self._unmerged_groups):
                self.optim_wrapper.optimizer.param_groups = self._unmerged_groups
            if classes:  # Runner.resume compares pickles, which differ for equal classes too.
                checkpoint["meta"]["dataset_meta"] = self.train_dataloader.dataset.metainfo
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        unwrap(self.model).load_state_dict(checkpoint["state_dict"], strict=False)
        self._has_loaded = True
        self.logger.info(f"Loaded {filename}")
        return checkpoint

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        if "://" in str(out_dir):
            return super().save_checkpoint(out_dir, filename, *args, **kwargs)
        WorkDir(out_dir).require_free([filename])
        with replacing(Path(out_dir, filename)) as partial:
            super().save_checkpoint(str(partial.parent), partial.name, *args, **kwargs)


def _on_cpu() -> bool:
    return get_device() == "cpu"
