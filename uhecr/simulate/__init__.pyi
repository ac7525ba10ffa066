from .air_showers import GEOMAGNETIC_AZIMUTH as GEOMAGNETIC_AZIMUTH
from .air_showers import ShowerSettings as ShowerSettings
from .air_showers import showers as showers
from .air_showers import showers_like as showers_like
from .validation import compare_showers as compare_showers
from .validation import shower_profiles as shower_profiles
