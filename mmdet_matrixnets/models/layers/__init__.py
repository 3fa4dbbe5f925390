from .cell_grid import CellGrid, flatten_cells
from .fixed_shapes import fixed_shapes, shapes_are_fixed
from .shared_conv import CellNorm, SharedConv
from .tower import Tower, read_maps, read_towers
from .winograd import TiledConv2d

__all__ = [
    "CellGrid",
    "CellNorm",
    "SharedConv",
    "TiledConv2d",
    "Tower",
    "fixed_shapes",
    "flatten_cells",
    "read_maps",
    "read_towers",
    "shapes_are_fixed",
]
