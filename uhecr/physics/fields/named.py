"""The built-in fields, by name."""

from importlib import import_module

from uhecr.physics.fields.base import GalacticField

GALACTIC_FIELDS = (
    "JF12",
    "PT11_ASS",
    "PT11_BSS",
    *(f"UF23_{v}" for v in ("base", "neCL", "expX", "spur", "cre10", "synCG", "twistX", "nebCor")),
)


def galactic_field(name: str | GalacticField) -> GalacticField:
    """Return one of :data:`GALACTIC_FIELDS`; a field is returned as it is.

    Examples
    --------
    >>> galactic_field("JF12")([-8.5, 0, 0]).round(6)
    array([0.062049, 1.027489, 0.185185])
    """
    if isinstance(name, GalacticField):
        return name
    if name not in GALACTIC_FIELDS:
        raise ValueError(
            f"field must be one of {', '.join(GALACTIC_FIELDS)}, or come from "
            f"GalacticField.from_function; got {name!r}"
        )
    # Importing a family compiles it, or loads it from numba's cache.
    family = import_module(f"{__package__}.{name[:4].lower()}")
    return GalacticField(name, family.loop, family.VARIANTS[name], built_in=True)
