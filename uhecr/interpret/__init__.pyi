from .encodings import axis_test as axis_test
from .encodings import cosine_similarity as cosine_similarity
from .encodings import orbit_test as orbit_test
from .regression import accuracy as accuracy
from .regression import residuals as residuals
from .symmetry import encoding_intervention as encoding_intervention
from .symmetry import equivariance_error as equivariance_error
