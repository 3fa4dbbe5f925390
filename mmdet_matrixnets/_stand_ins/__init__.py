"""Top-level modules that :mod:`mmdet_matrixnets.config` offers while it reads a config."""
