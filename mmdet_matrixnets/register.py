"""Import this module to add every component of the package to MMDetection's registries."""

from . import datasets, engine, evaluation, models

__all__ = ["datasets", "engine", "evaluation", "models"]
