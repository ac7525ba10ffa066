"""Significance of an excess of counts."""

import numpy as np
from scipy.special import xlogy

from uhecr._arrays import Array, as_array, positive


def li_ma(on: Array, off: Array, alpha: Array) -> np.ndarray:
    """Return the significance of Li & Ma (1983), Eq. 17; negative for a deficit.

    ``alpha`` is the ratio of the exposures of the on and the off region.

    Examples
    --------
    >>> float(li_ma(on=215, off=1406, alpha=0.1035).round(2))
    5.08
    """
    on, off, alpha = as_array(on), as_array(off), positive("alpha", alpha)
    scale = (1 + alpha) / np.maximum(on + off, 1e-300)
    squared = 2 * (xlogy(on, scale * on / alpha) + xlogy(off, scale * off))
    return np.sign(on - alpha * off) * np.sqrt(np.maximum(squared, 0))
