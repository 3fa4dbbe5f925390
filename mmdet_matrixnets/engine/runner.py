"""MMEngine's runner, made to work on CPUs as it does on GPUs."""

import logging
import re
import warnings
from pathlib import Path
from typing import Any

import torch.distributed
from mmengine.device import get_device
from mmengine.dist import master_only
from mmengine.hooks import EMAHook
from mmengine.logging import MMLogger
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.registry import RUNNERS
from mmengine.runner import BaseLoop, Runner
from torch import nn

from ..checkpoints.fit_check import (
    check_fits,
    check_pretrained,
    check_resumable,
    describe_layout,
    fine_tuning_weights,
    unwrap,
)
from ..checkpoints.reading import last_whole_checkpoint, make_plain, read_checkpoint, weights_only
from ..compat.allocator import reuse_freed_memory
from ..compat.precision import has_fast_amp
from ..compat.strided_conv import guard_strided_convs
from ..errors import DivergenceError
from ..files import replacing
from ..models.speedups import prepare_for_inference
from .data_order import continue_data_order
from .work_dir import WorkDirHook

# Messages that every run repeats, a thousand lines in all. They go to the log file only.
_ROUTINE_MESSAGE = re.compile(
    r"\n-----|Config:|Distributed training is not used|Hooks will be executed|Exp name:|Loads ch"
    r'|paramwise_options|\S+ is skipped since|"FileClient" will|"HardDiskBackend" is'
    r"|Advance dataloader|load model from"
)


@RUNNERS.register_module()
class MatrixRunner(Runner):
    """A runner for any MMDetection model; select it with ``runner_type = "MatrixRunner"``.

    Without a GPU, processes join over gloo, and mixed precision is bfloat16 where the CPU has it.
    Checkpoints are written whole or not at all, are read as plain data, and must fit the model;
    only ``load_from`` in training may have other classes or layers. ``channels_last = True`` puts
    a stock model in that memory format.
    """

    _resume: bool
    _load_from: str | None
    _fine_tunes = False
    resumed_from: str | None = None

    def setup_env(self, env_cfg: dict) -> None:
        if self.distributed and _on_cpu() and not torch.distributed.is_initialized():
            torch.distributed.init_process_group("gloo")
        if _on_cpu():
            reuse_freed_memory()
        super().setup_env(env_cfg)

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        for handler in logger.handlers:
            if not isinstance(handler, logging.FileHandler):
                handler.addFilter(lambda record: not _ROUTINE_MESSAGE.match(str(record.msg)))
        return logger

    def build_model(self, model: Any) -> nn.Module:
        with weights_only("a file that the config names"):
            return super().build_model(model)

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        # The option's successor does not exist in every PyTorch that this package supports.
        warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated", FutureWarning)
        guard_strided_convs(model)
        if self.cfg.get("channels_last"):
            model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        if not (self.distributed and _on_cpu()):
            return super().wrap_model(model_wrapper_cfg, model)
        if self.cfg.get("sync_bn") or any(isinstance(m, nn.SyncBatchNorm) for m in model.modules()):
            self.logger.info("SyncBN needs GPUs; each process uses its own batch statistics.")
        options = {
            "broadcast_buffers": False,
            "find_unused_parameters": self.cfg.get("find_unused_parameters", False),
        } | dict(model_wrapper_cfg or {})
        options.pop("type", None)
        return MMDistributedDataParallel(revert_sync_batchnorm(model), **options)

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        wants_amp = (
            isinstance(optim_wrapper, dict) and optim_wrapper.get("type") == "AmpOptimWrapper"
        )
        if wants_amp and _on_cpu():
            optim_wrapper = {
                key: value
                for key, value in optim_wrapper.items()
                if key not in ("loss_scale", "dtype")
            }
            optim_wrapper["type"] = "CpuAmpOptimWrapper" if self._allows_amp() else "OptimWrapper"
        return super().build_optim_wrapper(optim_wrapper)

    def build_test_loop(self, loop: Any) -> Any:
        if isinstance(loop, dict) and loop.get("fp16"):
            loop = {**loop, "fp16": self._allows_amp()}
        return super().build_test_loop(loop)

    def dump_config(self) -> None:
        """Leave this to ``WorkDirHook``, so that an earlier run keeps its config."""

    def register_default_hooks(self, hooks: dict | None = None) -> None:
        hooks = {"finite_loss": {"type": "FiniteLossHook"}, **(hooks or {})}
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

    def _init_model_weights(self) -> None:
        with weights_only("a file that an init_cfg names"):
            super()._init_model_weights()

    def resume(self, filename: str, *args: Any, **kwargs: Any) -> None:
        super().resume(filename, *args, **kwargs)
        self.resumed_from = filename
        continue_data_order(self)

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict:
        checkpoint = read_checkpoint(filename)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        classes = (self.visualizer.dataset_meta or {}).get("classes")
        weights = checkpoint["state_dict"]
        if self._fine_tunes:
            weights = fine_tuning_weights(checkpoint, self.model, self.cfg.model, classes)
        else:
            check_fits(checkpoint, self.model, classes)
        if self._resume:
            check_resumable(checkpoint, self)
            if classes:  # Runner.resume compares pickles, which differ for equal classes too.
                checkpoint["meta"]["dataset_meta"] = self.train_dataloader.dataset.metainfo
        unwrap(self.model).load_state_dict(weights, strict=False)
        self._has_loaded = True
        self.logger.info(f"Loaded {filename}")
        return checkpoint

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        # Finite losses can have gradients that are not, in this process or in another.
        if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise DivergenceError(
                f"the weights are not finite after iteration {self.iter}. The last checkpoint is "
                "untouched. Train with a lower optim_wrapper.optimizer.lr."
            )
        if "://" in str(out_dir):
            return super().save_checkpoint(out_dir, filename, *args, **kwargs)
        with replacing(Path(out_dir, filename)) as partial:
            super().save_checkpoint(str(partial.parent), partial.name, *args, **kwargs)

    def call_hook(self, fn_name: str, **kwargs: Any) -> None:
        super().call_hook(fn_name, **kwargs)
        if fn_name == "before_train" and self.iter:
            for hook in self.hooks:
                if isinstance(hook, WorkDirHook):
                    hook.validate_if_owed(self)
        if fn_name == "before_save_checkpoint":
            make_plain(kwargs["checkpoint"])
            kwargs["checkpoint"]["meta"]["layout"] = describe_layout(self.model)
        # A runner that has trained may go on to, and EMAHook swaps weights that it knows by place.
        if fn_name == "before_test_epoch" and not self._needs_norms():
            prepare_for_inference(self.model)

    def _needs_norms(self) -> bool:
        averages = any(isinstance(hook, EMAHook) for hook in self.hooks)
        return averages or isinstance(self._train_loop, BaseLoop)

    def _allows_amp(self) -> bool:
        if not has_fast_amp(get_device()):
            self.logger.info("This CPU has no bfloat16 instructions, so --amp runs in fp32.")
            return False
        return True


def _on_cpu() -> bool:
    return get_device() == "cpu"
