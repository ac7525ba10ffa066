"""Values in a user's units, as values in this package's."""

from collections.abc import Mapping

import numpy as np

from uhecr._arrays import Array, as_array, require

_OURS = {"position": "m", "time": "ns", "energy": "EeV", "angle": "deg", "depth": "g/cm2"}
_KINDS = {
    "energy": ("energy",),
    "angle": ("zenith", "azimuth", "l", "b", "ra", "dec"),
    "depth": ("xmax",),
    "position": ("core_x", "core_y"),
    "time": ("core_time",),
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


class Units:
    """The units that a user states for some kinds of quantity, in astropy's spelling."""

    def __init__(self, stated: Mapping[str, str] | None) -> None:
        self.stated, self.factor = dict(stated or {}), dict.fromkeys(_OURS, 1.0)
        for kind, unit in self.stated.items():
            from astropy.units import Unit, imperial

            if kind not in _OURS:
                raise ValueError(f"units may be stated for {', '.join(_OURS)}; got {kind!r}")
            try:
                with imperial.enable():
                    self.factor[kind] = float(Unit(unit).to(_OURS[kind]))
            except ValueError:
                raise ValueError(f"{unit!r} is no unit of {kind}, such as {_OURS[kind]}") from None

    def convert(self, variables: Mapping[str, Array]) -> dict[str, np.ndarray]:
        """Convert the variables that the schemas know, and refuse their impossible values."""
        result = {name: as_array(values, None) for name, values in variables.items()}
        for kind, names in _KINDS.items():
            present = [name for name in names if name in result]
            for name in present:
                values = result[name] = as_array(result[name]) * self.factor[kind]
                low, high = _LIMITS.get(name, (-np.inf, np.inf))
                hint = "" if kind in self.stated else f" (or state the unit of {kind})"
                expected = f"from {low:g} to {high:g} {_OURS[kind]}{hint}"
                require(name, values, ~((values < low) | (values > high)), expected)
            if present and kind not in self.stated:
                _refuse_ambiguous(kind, np.concatenate([result[n].ravel() for n in present]))
        return result


def _refuse_ambiguous(kind: str, values: np.ndarray) -> None:
    values = values[~np.isnan(values)]
    if len(values) < 3 or not np.ptp(values):
        return
    if kind == "angle" and abs(values).max() <= 6.2832:
        raise ValueError("the angles could be degrees or radians; state the unit of angle")
    if kind == "energy" and values.min() > 14 and values.max() < 21.5:
        raise ValueError(
            "the energies could be EeV or lg(E/eV); state the unit of energy, after undoing any "
            "logarithm"
        )
