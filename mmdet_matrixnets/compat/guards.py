"""All that a model needs to be trained safely, be it this package's or MMDetection's."""

from torch import nn

from .depthwise_conv import guard_depthwise_convs
from .lone_values import guard_lone_values
from .strided_conv import guard_strided_convs


def guard_model(model: nn.Module) -> None:
    """Guard a model's convolutions and its norms, in place. Its weights keep their names.

    Doing so again changes nothing. Converting to or from SyncBatchNorm makes new norms, so call
    this afterwards.
    """
    guard_depthwise_convs(model)
    guard_strided_convs(model)
    guard_lone_values(model)
