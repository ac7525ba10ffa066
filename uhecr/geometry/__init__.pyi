from .lattices import HexGrid as HexGrid
from .lattices import SquareGrid as SquareGrid
from .lattices import as_layout as as_layout
from .layout import SensorLayout as SensorLayout
