"""Import this module to add every component of the package to MMDetection's registries."""

import contextlib
import io

# MMDetection prints a line for each optional package of its own that it lacks.
with contextlib.redirect_stdout(io.StringIO()):
    import mmdet.datasets  # noqa: F401

from . import datasets, engine, evaluation, models

__all__ = ["datasets", "engine", "evaluation", "models"]
