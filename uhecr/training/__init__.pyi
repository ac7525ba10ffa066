from .fitting import fit as fit
from .fitting import predict as predict
