from . import data as data
from . import geometry as geometry
from . import interpret as interpret
from . import models as models
from . import nn as nn
from . import physics as physics
from . import plot as plot
from . import simulate as simulate
from . import stats as stats
from . import training as training

__version__: str
