"""Fit the automatic recipe's precision, workers and caches to the machine."""

import math
import os

import torch
from mmengine.config import Config, ConfigDict
from mmengine.device import get_device

from ..compat.precision import has_fast_amp
from ..datasets.scaling import Scaling
from ..datasets.split import Split
from .geometry import count_pixels

# With more repeats, or without the dropout, the head learns the crops by heart.
REPEATS, _TOKEN_DROPOUT = 2, 0.15

_CACHE_SHARE, _MOST_CACHE_MB = 0.25, 2560
# How many pixels may be decoded for each one that is trained on, on a CPU and on a GPU.
_DECODED_PER_TRAINED = (4, 1)
_MOST_GAP, _TOKEN_SHARE, _MOST_TOKEN_MB = 600, 0.125, 1024


def fit_machine(cfg: Config, batch: int) -> None:
    """Set the precision, the workers and the cache of images."""
    on_gpu = get_device() != "cpu"
    if has_fast_amp(get_device()):
        cfg.optim_wrapper.type, cfg.val_cfg.fp16 = "AmpOptimWrapper", True
    # A CPU's cores are needed for the model, and a crop of a cached image costs little.
    cores = len(os.sched_getaffinity(0))
    workers = min(cores // max(torch.cuda.device_count(), 1), 8) if on_gpu else cores // 8
    cfg.train_dataloader.batch_size = batch
    cfg.train_cfg.freeze_norms = batch <= 2
    room = _memory_mb(_CACHE_SHARE / max(workers, 1))
    cfg.train_dataloader.dataset.cache_mb = min(room, _MOST_CACHE_MB)
    for loader in (cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader):
        loader.update(num_workers=workers, persistent_workers=workers > 0)


def pool_images(
    loader: ConfigDict,
    train: Split,
    scaling: Scaling,
    crop: tuple[int, int],
    on_gpu: bool,
    processes: int,
) -> None:
    """If the images are large and overflow the cache, take several crops for each decoding."""
    count = len(train.coco.images)
    share = (loader.dataset.cache_mb << 20) / (3 * count_pixels(train, scaling))
    decoded = count_pixels(train, Scaling()) // count
    visits = decoded // (math.prod(crop) * _DECODED_PER_TRAINED[on_gpu])
    if share < 1 and visits > 1:
        # A pool may by chance have images of more than the mean size.
        pool = max(int(0.8 * share * count), 1)
        # Each worker of each process decodes the pool for itself.
        decoders = max(loader.num_workers, 1) * processes
        loader.sampler.update(type="PoolSampler", pool=pool, visits=visits * decoders)


def repeat_views(cfg: Config, crop: tuple[int, int]) -> None:
    """Show each crop again as late as the cache of its tokens allows."""
    token_bytes = 2 * cfg.model.neck.pyramid.in_channels[1]
    capacity = (_token_cache_mb() << 20) // (math.prod(crop) // 16**2 * token_bytes)
    use_repeats(cfg, REPEATS, min(capacity // (REPEATS + 1), _MOST_GAP))


def use_repeats(cfg: Config, repeats: int, gap: int) -> None:
    """Show each crop so often, at most ``gap`` new crops apart, and keep its tokens meanwhile."""
    cfg.train_dataloader.batch_sampler = ConfigDict(
        type="RepeatedViewSampler", repeats=repeats, gap=gap
    )
    cfg.model.backbone.update(cache_mb=_token_cache_mb(), dropout=_TOKEN_DROPOUT)


def _memory_mb(share: float) -> int:
    """Return this process's part of a share of the machine's memory."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return int(share * memory / int(os.environ.get("LOCAL_WORLD_SIZE", 1))) >> 20


def _token_cache_mb() -> int:
    return min(_memory_mb(_TOKEN_SHARE), _MOST_TOKEN_MB)
