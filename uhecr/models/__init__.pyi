from .classical import ClassicalReconstruction as ClassicalReconstruction
from .classical import reconstruct as reconstruct
from .equivariant import EquivariantNet as EquivariantNet
from .hexconv import HexConvNet as HexConvNet
from .shower import ShowerModel as ShowerModel
from .storage import load as load
from .storage import save as save
from .transformer import ShowerTransformer as ShowerTransformer
