"""Fit the automatic recipe to the data and the machine."""

import math

import numpy as np
from mmengine.config import Config, ConfigDict
from mmengine.device import get_device

from ..checkpoints.embedded_config import parse_printed_config
from ..datasets.scaling import Scaling
from ..datasets.split import Split
from ..errors import InputError
from ..matrix import MatrixLayout
from .geometry import (
    STEP_PIXELS,
    Boxes,
    choose_crop,
    choose_layers,
    choose_range,
    choose_scale,
    count_pixels,
    prune_layers,
)
from .growth import is_grown
from .machine import REPEATS, fit_machine, pool_images, repeat_views, use_repeats
from .options import TrainingOptions

DEFAULT_MINUTES = 30

_MAX_EPOCHS, _MIN_STEPS = 300, 1000
_MOSAIC = 0.3
_SEEDED_STEPS = 10_000  # About the default time, on two cores.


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
    if not is_grown(cfg.model):  # A stock head takes boxes by range, which the gaps would not suit.
        layers = prune_layers(layers, boxes.sizes)
    layout = MatrixLayout(layers + (list(own) if isinstance(own, list) else []))
    pixels = STEP_PIXELS[on_gpu]
    batch = int(
        np.clip(round(pixels / math.prod(crop)), 2, min(64, max(len(train.coco.images), 2)))
    )

    settings.layers = list(layout.layers)
    use_resize(cfg, step)
    view = find_step(cfg.train_dataloader, "RandomView")
    view.size = crop
    # Small images at one scale are often tiles, and the model may later be given the whole.
    if scaling.is_fixed and (np.median(boxes.frames, 0) <= 2 * np.array(crop)).all():
        view.mosaic = _MOSAIC
    batch = options.cfg_options.get("train_dataloader.batch_size", batch)
    fit_machine(cfg, batch)
    pool_images(cfg.train_dataloader, train, scaling, crop, on_gpu, options.processes)

    step_pixels = batch * options.processes * math.prod(crop)
    steps_per_epoch = (
        max(count_pixels(train, scaling), len(train.coco.images) * math.prod(crop)) / step_pixels
    )
    # With --epochs, the user has chosen how much is to be seen, and time is no object.
    # A pool's images may have left the cache by the time that their crops are shown again.
    repeats = is_frozen and not (on_gpu or options.epochs or "pool" in cfg.train_dataloader.sampler)
    if repeats:
        repeat_views(cfg, crop)
    # Testing a pixel takes this share of the time that training on one does.
    share = 1.5 if repeats else 0.9 if is_frozen else 0.4
    cfg.train_cfg.val_steps = round(share * count_pixels(val, scaling) / step_pixels)
    length_reason = _choose_length(cfg, steps_per_epoch, options, on_gpu)
    cfg.steps_per_epoch = round(steps_per_epoch, 3)
    whole, mirroring = (
        np.mean((boxes.sizes <= crop).all(1)),
        ", never mirrored" * (not options.flip),
    )
    return [
        f"  Scale: {scale_reason}.",
        f"  Crops: {crop[1]} x {crop[0]}, {batch} at a time{mirroring}; {whole:.0%} of boxes fit.",
        *[f"  Repeats: each crop is shown {REPEATS} times, for one pass of DINOv2."] * repeats,
        f"  Layers: {_describe(layout)}.",
        f"  Length: {length_reason}; --minutes sets another.",
    ]


def _describe(layout: MatrixLayout) -> str:
    ratio = 2 ** max(abs(row - column) for row, column in layout.layers)
    if ratio == 1:
        return f"the diagonal's {len(layout)} alone, as hardly any box is long"
    return f"{len(layout)}, with cells of up to {ratio}:1, for these shapes and a margin"


def _repeat_choices(cfg: Config, earlier: ConfigDict, options: TrainingOptions) -> None:
    """Take a resumed run's choices from its checkpoint. Only values are copied, never types."""
    resize, view = (
        find_step(earlier.train_dataloader, kind) for kind in ("ScaleImage", "RandomView")
    )
    if options.scale not in (None, earlier.get("image_scale")) or (
        not options.flip and view.get("flip") != 0
    ):
        raise InputError(
            "--scale and --no-flip cannot change in the middle of a run; leave them out"
        )
    use_resize(cfg, resize)
    find_step(cfg.train_dataloader, "RandomView").update(view)
    fit_machine(cfg, earlier.train_dataloader.batch_size)
    order = earlier.train_dataloader.get("sampler", {})
    if "pool" in order:
        cfg.train_dataloader.sampler.update(
            type="PoolSampler", pool=order.pool, visits=order.visits
        )
    if "repeats" in (batches := earlier.train_dataloader.get("batch_sampler") or {}):
        use_repeats(cfg, batches["repeats"], batches["gap"])
    loop = earlier.train_cfg
    cfg.train_cfg.update({key: loop[key] for key in ("max_iters", "val_steps") if key in loop})
    cfg.train_cfg.minutes = options.minutes or loop.get("minutes")
    cfg.merge_from_dict({k: earlier[k] for k in ("image_scale", "steps_per_epoch") if k in earlier})


def find_step(loader: ConfigDict, kind: str) -> ConfigDict:
    """Return the first transform of this type in a loader's pipeline."""
    for step in loader.dataset.pipeline:
        if step["type"] == kind:
            return step
    raise InputError(f"the automatic recipe needs {kind} in the pipeline; else set automatic=False")


def use_resize(cfg: Config, resize: dict) -> None:
    """Make this the ``ScaleImage`` step of training, validation and testing."""
    for loader in (cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader):
        step = find_step(loader, "ScaleImage")
        step.clear()
        step.update(resize)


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
