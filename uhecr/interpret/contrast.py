"""Whether signal receives more attention than background: the paper's Fig. 7."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from uhecr._arrays import Array, count, ratio
from uhecr.geometry.directions import to_vectors
from uhecr.interpret.received import as_attention, like_input, per_token
from uhecr.stats.ranking import auc
from uhecr.stats.resampling import bootstrap, p_value

# A partner this far away in direction, or in ln E, counts as equally unlike.
_MATCH_ANGLE, _MATCH_ENERGY = np.radians(3), 0.2


def separation(
    attention: Array,
    is_signal: Array,
    match: Any = None,
    permutations: int = 199,
    level: float = 0.95,
    seed: int = 0,
) -> xr.Dataset:
    """Compare the signal's attention with that of equally many background particles.

    Each signal particle gets a partner from its own sky's background. The p-value is one-sided,
    and comes from exchanging particles with their partners at random. Intervals are from a
    bootstrap over skies, or over particles if there is only one sky. Skies that lack signal or
    background are left out.

    Parameters
    ----------
    attention : array
        As for :func:`sky_map`. Pass ``attention.mean("head")`` to judge all heads together.
    is_signal : array (sample, token)
    match : Dataset or (l, b, energy), optional
        Adds the stricter null, in which the partner is the background particle nearest in
        direction and energy. Attention that depends on these alone then gives a ratio near 1;
        only near, since partners are never exactly alike.

    Returns
    -------
    Dataset
        ``signal`` and ``background`` (layer, sample, head), the sums that Fig. 7 histograms.
        Along (layer, head), with intervals: their ``ratio``; ``auc``, the chance that one signal
        particle outranks one background particle of its sky; and ``p_value``. With ``match``
        also ``matched``, ``matched_ratio``, ``matched_p_value`` and the median ``match_angle``.

    Examples
    --------
    >>> result = separation([0.4, 0.4, 0.1, 0.1], [True, True, False, False])
    >>> float(result.ratio), float(result.auc)
    (4.0, 1.0)
    """
    full, rng = as_attention(attention), np.random.default_rng(seed)
    layers, samples, heads, _ = full.shape
    labels = per_token("is_signal", is_signal, full, None)
    if not np.isin(labels, (0, 1)).all():
        raise ValueError(f"is_signal must hold True and False, got {np.unique(labels)[:5]}")
    if match is not None:
        given = [match[name] for name in ("l", "b", "energy")] if hasattr(match, "keys") else match
        match = [
            per_token(name, v, full, None)
            for name, v in zip(("l", "b", "energy"), given, strict=True)
        ]
    nulls = ["background"] + ["matched"] * (match is not None)
    sums = {name: np.full((samples, layers * heads), np.nan) for name in ("signal", "auc", *nulls)}
    flipped = {
        name: np.zeros((1 + count("permutations", permutations), layers * heads)) for name in nulls
    }
    angles, units = [], {}

    for sky, values in enumerate(full.values.transpose(1, 3, 0, 2)):
        values = values.reshape(len(values), -1).astype(float)
        real = ~np.isnan(values).all(axis=1)
        signal, rest = (np.flatnonzero(real & (labels[sky] == k)) for k in (1, 0))
        if not (pairs := min(len(signal), len(rest))):
            continue
        chosen = rng.choice(signal, pairs, replace=False)
        partners = {"signal": chosen, "background": rng.choice(rest, pairs, replace=False)}
        if match is not None:
            partners["matched"], angle = _nearest([v[sky] for v in match], chosen, rest)
            angles.append(np.median(angle))
        units = {name: values[index] for name, index in partners.items()}
        units["auc"] = auc(values[chosen], values[rest], each=True)
        for name, rows in units.items():
            sums[name][sky] = rows.mean(axis=0) if name == "auc" else rows.sum(axis=0)
        for name in nulls:
            # Pairs that share a partner are exchanged together, since they are not independent.
            cluster = np.unique(partners[name], return_inverse=True)[1]
            signs = (
                1.0
                - 2 * rng.integers(2, size=(len(flipped[name]), pairs), dtype=np.int8)[:, cluster]
            )
            signs[0] = 1
            flipped[name] += signs @ (units["signal"] - units[name])

    used = ~np.isnan(sums["auc"]).all(axis=1)
    if not used.any():
        raise ValueError("no sample has both signal and background tokens")
    if used.sum() > 1:
        units = {name: rows[used] for name, rows in sums.items()}
    dims, options = ("layer", "head"), {"level": level, "seed": seed, "resamples": 400}

    def estimate(name: str, statistic: Any, *columns: str) -> dict[str, Any]:
        rows = (units[column].reshape(-1, layers, heads) for column in columns)
        return bootstrap(statistic, *rows, **options).variables(name, dims)  # type: ignore[arg-type]

    variables = estimate("auc", lambda rows: rows.mean(axis=0), "auc")
    for name, prefix in zip(nulls, ("", "matched_"), strict=False):
        variables |= estimate(
            f"{prefix}ratio", lambda a, b: ratio(a.sum(0), b.sum(0)), "signal", name
        )
        variables[f"{prefix}p_value"] = (
            dims,
            p_value(flipped[name][0], flipped[name][1:]).reshape(layers, heads),
        )
    for name in ("signal", *nulls):
        by_sky = sums[name].reshape(samples, layers, heads).transpose(1, 0, 2)
        variables[name] = (("layer", "sample", "head"), by_sky, {"long_name": "Summed attention"})
    if angles:
        variables["match_angle"] = ((), np.median(angles), {"units": "deg"})
    return like_input(xr.Dataset(variables, attrs={"level": level}), attention)


def _nearest(
    sky: list[np.ndarray], signal: np.ndarray, rest: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each signal particle's likest background particle, and the angle between them."""
    l, b, energy = sky
    ours, theirs = (
        np.column_stack([to_vectors(l[i], b[i]) / _MATCH_ANGLE, np.log(energy[i]) / _MATCH_ENERGY])
        for i in (signal, rest)
    )
    nearest = KDTree(theirs, balanced_tree=False).query(ours)[1]
    chord = _MATCH_ANGLE * np.linalg.norm((ours - theirs[nearest])[:, :3], axis=1)
    return rest[nearest], np.degrees(2 * np.arcsin(np.minimum(chord / 2, 1)))
