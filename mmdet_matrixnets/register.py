"""Import this module to add every component of the package to MMDetection's registries."""

from .compat.imports import importing_the_stack

with importing_the_stack():
    from . import engine, evaluation, models
    from .checkpoints import schemes
    from .datasets import clip_to_view, coco_dataset, pool_sampler, random_view, transforms

__all__ = [
    "clip_to_view",
    "coco_dataset",
    "engine",
    "evaluation",
    "models",
    "pool_sampler",
    "random_view",
    "schemes",
    "transforms",
]
