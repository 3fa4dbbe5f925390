"""MMEngine's runner, made to work on CPUs as it does on GPUs."""

import logging
import re
import warnings
from pathlib import Path
from typing import Any

import torch.distributed
from mmengine.device import get_device
from mmengine.logging import MMLogger
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.registry import RUNNERS
from mmengine.runner import Runner, find_latest_checkpoint
from torch import nn

from ..errors import InputError
from .allocator import reuse_freed_memory
from .amp import cpu_has_bf16
from .fit_check import check_fits, check_resumable

# Messages that every run repeats, a thousand lines in all. They go to the log file only.
_ROUTINE_MESSAGE = re.compile(
    r"\n-----|Config:|Distributed training is not used|Hooks will be executed|Exp name:|Loads ch"
    r'|paramwise_options|\S+ is skipped since|"FileClient" will|"HardDiskBackend" is'
)


@RUNNERS.register_module()
class MatrixRunner(Runner):
    """A runner for any MMDetection model; select it with ``runner_type = "MatrixRunner"``.

    Without a GPU, processes join over gloo, and mixed precision is bfloat16 where the CPU has it.
    Testing and resuming refuse a checkpoint that does not fit, and fetch no pretrained weights.
    """

    _must_fit = False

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

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        # The option's successor does not exist in every PyTorch that this package supports.
        warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated", FutureWarning)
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

    def train(self) -> nn.Module:
        if self._resume and (self._load_from or find_latest_checkpoint(self.work_dir)):
            self._must_fit = True
            for module in self.model.modules():
                init_cfg = getattr(module, "init_cfg", None)
                if isinstance(init_cfg, dict) and init_cfg.get("type") == "Pretrained":
                    module.init_cfg = None  # type: ignore[assignment]
        return super().train()

    def test(self) -> dict:
        self._must_fit = True
        return super().test()

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict:
        if "://" not in filename and not Path(filename).expanduser().is_file():
            raise InputError(f"the checkpoint {filename} does not exist")
        return super().load_checkpoint(filename, *args, **kwargs)

    def call_hook(self, fn_name: str, **kwargs: Any) -> None:
        super().call_hook(fn_name, **kwargs)
        if fn_name == "after_load_checkpoint" and self._must_fit:
            classes = (self.visualizer.dataset_meta or {}).get("classes")
            check_fits(kwargs["checkpoint"], self.model, classes)
            if self._resume:
                check_resumable(kwargs["checkpoint"], self)

    def _allows_amp(self) -> bool:
        if _on_cpu() and not cpu_has_bf16():
            self.logger.info("This CPU has no bfloat16 instructions, so --amp runs in fp32.")
            return False
        return True


def _on_cpu() -> bool:
    return get_device() == "cpu"
