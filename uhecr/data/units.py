"""Values in a user's units, as values in this package's."""

from collections.abc import Mapping

import numpy as np

from uhecr._arrays import Array, as_array, require

_OURS = {"position": "m", "time": "ns", "energy": "EeV", "angle": "deg", "depth": "g/cm2"}
_USUAL = "deg rad hourangle eV MeV GeV TeV PeV EeV kpc Mpc Gpc cm m km ns us"
SPELLINGS = {
    **{unit.lower(): unit for unit in _USUAL.split()},
    **dict.fromkeys(("degree", "degrees", "°"), "deg"),
    **dict.fromkeys(("radian", "radians"), "rad"),
    **dict.fromkeys(("h", "hour", "hours"), "hourangle"),
    **dict.fromkeys(("µs", "μs"), "us"),  # the micro sign, and the Greek letter
}
"""Units as people write them, in lower case, and as astropy does."""
# Variables that are judged together: zenith angles may be in radians beside directions in degrees.
_GROUPS = {
    ("energy",): "energy",
    ("zenith", "azimuth"): "angle",
    ("l", "b", "ra", "dec"): "angle",
    ("xmax",): "depth",
    ("core_x", "core_y"): "position",
    ("core_time",): "time",
}
_LIMITS = {
    "energy": (1e-9, 1e4),
    "zenith": (0, 90),
    "azimuth": (-360, 360),
    "l": (-360, 360.01),
    "b": (-90, 90),
    "ra": (-360, 360.01),
    "dec": (-90, 90),
    "xmax": (10, 5000),
}


def spelled(unit: str) -> str:
    """Return a unit in astropy's spelling."""
    return SPELLINGS.get(unit.lower(), unit)


def could_be_radians(angles: np.ndarray) -> bool:
    """Tell whether some angles are too small to be taken for degrees without asking."""
    return _telling(angles) and bool(np.nanmax(abs(angles)) <= 6.2832)


def _telling(values: np.ndarray) -> bool:
    values = values[~np.isnan(values)]
    return len(values) > 2 and bool(np.ptp(values))


def factor(unit: str, ours: str, of: str) -> float:
    """Return how many of ``ours`` make one ``unit``; ``of`` names the quantity in the error."""
    if spelled(unit) == ours:  # spares the import
        return 1.0
    from astropy.units import Unit, imperial

    try:
        with imperial.enable():
            return float(Unit(spelled(unit)).to(ours))
    except ValueError:
        raise ValueError(f"{unit!r} is no unit of {of}, such as {ours}") from None


class Units:
    """The units that a user states for some kinds of quantity."""

    def __init__(self, stated: Mapping[str, str] | None) -> None:
        self.stated, self.factor = dict(stated or {}), dict.fromkeys(_OURS, 1.0)
        for kind, unit in self.stated.items():
            if kind not in _OURS:
                raise ValueError(f"units may be stated for {', '.join(_OURS)}; got {kind!r}")
            self.factor[kind] = factor(str(unit), _OURS[kind], kind)

    def convert(self, variables: Mapping[str, Array]) -> dict[str, np.ndarray]:
        """Convert the variables that the schemas know, and refuse their impossible values."""
        result = {name: as_array(values, None) for name, values in variables.items()}
        for names, kind in _GROUPS.items():
            present = [name for name in names if name in result]
            for name in present:
                values = result[name] = as_array(result[name]) * self.factor[kind]
                low, high = _LIMITS.get(name, (-np.inf, np.inf))
                hint = "" if kind in self.stated else f" (or state the unit of {kind})"
                expected = f"from {low:g} to {high:g} {_OURS[kind]}{hint}"
                require(name, values, ~((values < low) | (values > high)), expected)
            if present and kind not in self.stated:
                _refuse_ambiguous(kind, {name: result[name] for name in present})
        return result


def _refuse_ambiguous(kind: str, group: Mapping[str, np.ndarray]) -> None:
    values = np.concatenate([member.ravel() for member in group.values()])
    if kind == "angle" and could_be_radians(values):
        raise ValueError(
            f"{' and '.join(group)} could be degrees or radians; give all angles in one unit, and "
            "state the unit of angle"
        )
    if kind == "energy" and _telling(values) and not ((values <= 14) | (values >= 21.5)).any():
        raise ValueError(
            "the energies could be EeV or lg(E/eV); state the unit of energy, after undoing any "
            "logarithm"
        )
