from .counting import li_ma as li_ma
from .ranking import auc as auc
from .resampling import Estimate as Estimate
from .resampling import bootstrap as bootstrap
from .resampling import mean_interval as mean_interval
from .resampling import p_value as p_value
from .resampling import percentile_interval as percentile_interval
from .resampling import permutations_within as permutations_within
