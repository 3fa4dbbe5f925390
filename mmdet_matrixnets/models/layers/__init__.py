from .cell_grid import CellGrid, flatten_cells
from .fade_in import FadeIn
from .shared_conv import CellNorm, SharedConv
from .sieve import SIEVE, Sieve
from .tower import Tower, read_maps, read_towers
from .winograd import TiledConv2d

__all__ = [
    "SIEVE",
    "CellGrid",
    "CellNorm",
    "FadeIn",
    "SharedConv",
    "Sieve",
    "TiledConv2d",
    "Tower",
    "flatten_cells",
    "read_maps",
    "read_towers",
]
