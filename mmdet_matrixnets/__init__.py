"""MatrixNets for MMDetection.

Importing this package loads neither torch nor MMDetection, so that the ops can be used alone.
Configs import :mod:`mmdet_matrixnets.register`, which adds every component to the registries.
"""

from importlib.metadata import version

__version__ = version("mmdet-matrixnets")
