"""Top-level modules that :mod:`mmdet_matrixnets.compat.config_files` lends to MMEngine."""
