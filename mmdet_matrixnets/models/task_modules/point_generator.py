"""Points with a stride for each axis."""

from mmdet.models.task_modules import MlvlPointGenerator
from mmdet.registry import TASK_UTILS
from mmdet.utils import ConfigType

from ...matrix import MatrixLayout


@TASK_UTILS.register_module()
class MatrixPointGenerator(MlvlPointGenerator):
    """``MlvlPointGenerator`` with a point in each cell of each layer.

    Args:
        layout: The layers. The detector passes its own.
        offset: Where the point lies in its cell, as a share of each side.
    """

    def __init__(self, layout: MatrixLayout | ConfigType, offset: float = 0) -> None:
        # MMDetection's strides are (width, height).
        super().__init__([stride[::-1] for stride in MatrixLayout.build(layout).strides], offset)
