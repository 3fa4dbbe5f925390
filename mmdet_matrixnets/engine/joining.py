"""Join the processes of a run, however late the first of them comes."""

from datetime import timedelta
from typing import Any

import torch.distributed
from mmengine.device import get_device
from mmengine.dist import barrier, init_dist

# The first process checks every image before it joins. The launcher ends the others if it fails.
_LONGEST_CHECK = timedelta(days=1)


def join_processes(launcher: str, dist_cfg: dict) -> None:
    """Start the process group. Its own timeout, by default 30 minutes, applies once all are in."""
    if get_device() == "cpu":
        torch.distributed.init_process_group("gloo", timeout=_LONGEST_CHECK)
    else:
        init_dist(launcher, **{**dist_cfg, "timeout": _LONGEST_CHECK.total_seconds()})
    barrier()  # NCCL connects only when it is first used.
    group: Any = torch.distributed.group.WORLD
    group.set_timeout(timedelta(seconds=dist_cfg.get("timeout") or 1800))
