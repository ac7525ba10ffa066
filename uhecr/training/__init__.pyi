from .fitting import fit as fit
from .fitting import predict as predict
from .saving import fit_and_save as fit_and_save
