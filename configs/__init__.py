"""The shipped configs, installed as ``mmdet_matrixnets.configs``."""
