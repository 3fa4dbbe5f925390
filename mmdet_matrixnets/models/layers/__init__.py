from .cell_grid import CellGrid, flatten_cells
from .shared_conv import CellNorm, SharedConv
from .tower import Tower, read_maps, read_towers
from .winograd import TiledConv2d

__all__ = [
    "CellGrid",
    "CellNorm",
    "SharedConv",
    "TiledConv2d",
    "Tower",
    "flatten_cells",
    "read_maps",
    "read_towers",
]
