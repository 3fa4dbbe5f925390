"""Fit the automatic recipe to the data and the machine."""

import math
import os

import numpy as np
import torch
from mmengine.config import Config, ConfigDict
from mmengine.device import get_device

from ..checkpoints.embedded_config import parse_printed_config
from ..compat.precision import has_fast_amp
from ..datasets.scaling import Scaling
from ..datasets.split import Split
from ..errors import InputError
from ..matrix import MatrixLayout
from .geometry import STEP_PIXELS, Boxes, choose_crop, choose_layers, choose_range, choose_scale
from .options import TrainingOptions

DEFAULT_MINUTES = 30

_MAX_EPOCHS, _MIN_STEPS = 300, 1000
_MOSAIC = 0.3
_SEEDED_STEPS = 10_000  # About the default time, on two cores.
_CACHE_SHARE, _MOST_CACHE_MB = 0.25, 2560
# How many pixels may be decoded for each one that is trained on, on a CPU and on a GPU.
_DECODED_PER_TRAINED = (4, 1)
# With more repeats, or without the dropout, the head learns the crops by heart.
_REPEATS, _TOKEN_DROPOUT = 2, 0.15
_MOST_GAP, _TOKEN_SHARE, _MOST_TOKEN_MB = 600, 0.125, 1024


def fit_automatically(
    cfg: Config, train: Split, val: Split, options: TrainingOptions, resumed: dict | None
) -> list[str]:
    """Edit one of the ``xaligned`` configs, and return lines that say what was chosen and why."""
    if resumed:
        _repeat_choices(cfg, ConfigDict(parse_printed_config(resumed["meta"]["cfg"])), options)
        return ["  All else is as the resumed run has it."]
    on_gpu = get_device() != "cpu"
    is_frozen = cfg.model.backbone.type == "FrozenViTBackbone"
    step, scale_reason = choose_scale(train, options.scale, on_gpu, is_frozen)
    scaling = Scaling.of(step) or Scaling()
    boxes = Boxes.of(train, scaling)
    crop = choose_crop(boxes, on_gpu)
    # A model that is fine-tuned keeps the layers that it has, and their ranges.
    settings = cfg.model.layout
    own = settings.layers if cfg.get("load_from") else None
    if own is None:
        settings.base_range = choose_range(boxes.sizes, MatrixLayout.build(settings).base_range)
    layers = choose_layers(boxes.sizes / MatrixLayout.build(settings).base_range[0])
    layout = MatrixLayout(layers + (list(own) if isinstance(own, list) else []))
    pixels = STEP_PIXELS[on_gpu]
    batch = int(
        np.clip(round(pixels / math.prod(crop)), 2, min(64, max(len(train.coco.images), 2)))
    )

    settings.layers = list(layout.layers)
    _use_resize(cfg, step)
    view = _step(cfg.train_dataloader, "RandomView")
    view.size = crop
    # Small images at one scale are often tiles, and the model may later be given the whole.
    if scaling.is_fixed and (np.median(boxes.frames, 0) <= 2 * np.array(crop)).all():
        view.mosaic = _MOSAIC
    batch = options.cfg_options.get("train_dataloader.batch_size", batch)
    _fit_machine(cfg, batch)
    _pool_images(cfg.train_dataloader, train, scaling, crop, on_gpu, options.processes)

    step_pixels = batch * options.processes * math.prod(crop)
    steps_per_epoch = (
        max(_pixels(train, scaling), len(train.coco.images) * math.prod(crop)) / step_pixels
    )
    # With --epochs, the user has chosen how much is to be seen, and time is no object.
    # A pool's images may have left the cache by the time that their crops are shown again.
    repeats = is_frozen and not (on_gpu or options.epochs or "pool" in cfg.train_dataloader.sampler)
    if repeats:
        _repeat_views(cfg, crop)
    # Testing a pixel takes this share of the time that training on one does.
    share = 1.15 if repeats else 0.9 if is_frozen else 0.4
    cfg.train_cfg.val_steps = round(share * _pixels(val, scaling) / step_pixels)
    length_reason = _choose_length(cfg, steps_per_epoch, options, on_gpu)
    cfg.steps_per_epoch = round(steps_per_epoch, 3)
    ratio = 2 ** max(abs(row - column) for row, column in layout.layers)
    whole, mirroring = (
        np.mean((boxes.sizes <= crop).all(1)),
        ", never mirrored" * (not options.flip),
    )
    return [
        f"  Scale: {scale_reason}.",
        f"  Crops: {crop[1]} x {crop[0]}, {batch} at a time{mirroring}; {whole:.0%} of boxes fit.",
        *[f"  Repeats: each crop is shown {_REPEATS} times, for one pass of DINOv2."] * repeats,
        f"  Layers: {len(layout)}, with cells of up to {ratio}:1, for these shapes and a margin.",
        f"  Length: {length_reason}; --minutes sets another.",
    ]


def _repeat_choices(cfg: Config, earlier: ConfigDict, options: TrainingOptions) -> None:
    """Take a resumed run's choices from its checkpoint. Only values are copied, never types."""
    resize, view = (_step(earlier.train_dataloader, kind) for kind in ("ScaleImage", "RandomView"))
    if options.scale not in (None, earlier.get("image_scale")) or (
        not options.flip and view.get("flip") != 0
    ):
        raise InputError(
            "--scale and --no-flip cannot change in the middle of a run; leave them out"
        )
    _use_resize(cfg, resize)
    _step(cfg.train_dataloader, "RandomView").update(view)
    _fit_machine(cfg, earlier.train_dataloader.batch_size)
    order = earlier.train_dataloader.get("sampler", {})
    if "pool" in order:
        cfg.train_dataloader.sampler.update(
            type="PoolSampler", pool=order.pool, visits=order.visits
        )
    if "repeats" in (batches := earlier.train_dataloader.get("batch_sampler") or {}):
        _use_repeats(cfg, batches["repeats"], batches["gap"])
    loop = earlier.train_cfg
    cfg.train_cfg.update({key: loop[key] for key in ("max_iters", "val_steps") if key in loop})
    cfg.train_cfg.minutes = options.minutes or loop.get("minutes")
    cfg.merge_from_dict({k: earlier[k] for k in ("image_scale", "steps_per_epoch") if k in earlier})


def _step(loader: ConfigDict, kind: str) -> ConfigDict:
    for step in loader.dataset.pipeline:
        if step["type"] == kind:
            return step
    raise InputError(f"the automatic recipe needs {kind} in the pipeline; else set automatic=False")


def _use_resize(cfg: Config, resize: dict) -> None:
    for loader in (cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader):
        step = _step(loader, "ScaleImage")
        step.clear()
        step.update(resize)


def _fit_machine(cfg: Config, batch: int) -> None:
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


def _memory_mb(share: float) -> int:
    """Return this process's part of a share of the machine's memory."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return int(share * memory / int(os.environ.get("LOCAL_WORLD_SIZE", 1))) >> 20


def _token_cache_mb() -> int:
    return min(_memory_mb(_TOKEN_SHARE), _MOST_TOKEN_MB)


def _pool_images(
    loader: ConfigDict,
    train: Split,
    scaling: Scaling,
    crop: tuple[int, int],
    on_gpu: bool,
    processes: int,
) -> None:
    """If the images are large and overflow the cache, take several crops for each decoding."""
    count = len(train.coco.images)
    share = (loader.dataset.cache_mb << 20) / (3 * _pixels(train, scaling))
    visits = _pixels(train, Scaling()) // (count * math.prod(crop) * _DECODED_PER_TRAINED[on_gpu])
    if share < 1 and visits > 1:
        # A pool may by chance have images of more than the mean size.
        pool = max(int(0.8 * share * count), 1)
        # Each worker of each process decodes the pool for itself.
        decoders = max(loader.num_workers, 1) * processes
        loader.sampler.update(type="PoolSampler", pool=pool, visits=visits * decoders)


def _repeat_views(cfg: Config, crop: tuple[int, int]) -> None:
    """Show each crop again as late as the cache of its tokens allows."""
    token_bytes = 2 * cfg.model.neck.pyramid.in_channels[1]
    capacity = (_token_cache_mb() << 20) // (math.prod(crop) // 16**2 * token_bytes)
    _use_repeats(cfg, _REPEATS, min(capacity // (_REPEATS + 1), _MOST_GAP))


def _use_repeats(cfg: Config, repeats: int, gap: int) -> None:
    cfg.train_dataloader.batch_sampler = ConfigDict(
        type="RepeatedViewSampler", repeats=repeats, gap=gap
    )
    cfg.model.backbone.update(cache_mb=_token_cache_mb(), dropout=_TOKEN_DROPOUT)


def _choose_length(
    cfg: Config, steps_per_epoch: float, options: TrainingOptions, on_gpu: bool
) -> str:
    loop = cfg.train_cfg
    epochs = options.epochs or _MAX_EPOCHS
    loop.max_iters = max(math.ceil(epochs * steps_per_epoch), 1 if options.epochs else _MIN_STEPS)
    loop.setdefault("minutes", None)
    if options.minutes is None and not (options.epochs or on_gpu):
        if options.seed is None:
            loop.minutes = DEFAULT_MINUTES
        else:  # A clock would end equal runs at different steps.
            loop.max_iters = min(loop.max_iters, _SEEDED_STEPS)
    if loop.minutes:
        return f"{loop.minutes:g} minutes, or {epochs} epochs if they end sooner"
    return f"{loop.max_iters:,} steps, or {loop.max_iters / steps_per_epoch:.0f} epochs"


def _pixels(split: Split, scaling: Scaling) -> int:
    return sum(math.prod(scaling.size(each["height"], each["width"])) for each in split.coco.images)
