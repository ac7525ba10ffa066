from .encoders import PositionalEncoding as PositionalEncoding
from .encoders import TraceEncoder as TraceEncoder
from .hexconv import HexConv as HexConv
from .messages import EquivariantMessages as EquivariantMessages
from .transformer import Packing as Packing
from .transformer import TransformerBlock as TransformerBlock
from .nystrom import NystromAttention as NystromAttention
from .flows import PosteriorFlow as PosteriorFlow
