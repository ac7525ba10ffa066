"""How well a score tells two classes apart."""

import numpy as np

from uhecr._arrays import Array, as_array


def auc(positive: Array, negative: Array, each: bool = False) -> np.ndarray:
    """Return the chance that a positive scores above a negative; ties count half.

    Items run along the first axis, and any further axes hold separate scores. ``each`` gives
    every positive's own chance. A NaN makes its score's result NaN.

    Examples
    --------
    >>> float(auc([2, 3], [1, 2]))
    0.875
    """
    positive, negative = as_array(positive), as_array(negative)
    if not (len(positive) and len(negative)):
        raise ValueError("an AUC needs items of both classes")
    ours, theirs = positive.reshape(len(positive), -1).T, negative.reshape(len(negative), -1).T
    below = [
        sum(np.searchsorted(others, scores, side) for side in ("left", "right"))
        for scores, others in zip(ours, np.sort(np.ascontiguousarray(theirs)), strict=True)
    ]
    chances = np.transpose(below).reshape(positive.shape) / (2 * len(negative))
    chances = np.where(np.isnan(positive) | np.isnan(negative).any(axis=0), np.nan, chances)
    return chances if each else chances.mean(axis=0)
