"""Observatories: their exposure, and the link between their local angles and the sky."""

from dataclasses import dataclass, replace
from typing import Any

import erfa
import numpy as np

from uhecr._arrays import Array, as_array, finite
from uhecr.geometry.directions import to_angles, to_vectors

_VERTICAL = 60.0  # where Auger's two reconstructions meet
_UNIX_EPOCH = 2440587.5  # as a Julian date


@dataclass(frozen=True)
class Observatory:
    """A flat array that is fully efficient up to ``max_zenith`` and runs without pause.

    Parameters
    ----------
    latitude, longitude, max_zenith : float
        In degrees; longitude is positive to the east.
    vertical_share : float, optional
        Share of the events below 60°, if those below and above are normalised separately, as in
        Auger's analyses.
    """

    latitude: float
    longitude: float = 0.0
    max_zenith: float = 60.0
    vertical_share: float | None = None

    def __post_init__(self) -> None:
        if not (abs(self.latitude) <= 90 and 0 < self.max_zenith <= 90):
            raise ValueError(f"latitude must lie within ±90° and max_zenith in (0°, 90°]: {self}")
        if self.vertical_share is not None and not (
            0 <= self.vertical_share <= 1 and self.max_zenith > _VERTICAL
        ):
            raise ValueError(f"vertical_share must lie in [0, 1], with max_zenith > 60°: {self}")

    def weighted_like(self, zenith: Array) -> "Observatory":
        """Return this observatory with the ``vertical_share`` of a list of zenith angles."""
        return replace(self, vertical_share=float(np.mean(finite("zenith", zenith) < _VERTICAL)))

    def exposure(self, dec: Array) -> np.ndarray:
        r"""Return the density per steradian of isotropic events at declination δ.

        It is Sommers' :math:`\omega = \cos\lambda\cos\delta\sin h + h\sin\lambda\sin\delta`, with
        :math:`\cos h = (\cos\theta_m - \sin\lambda\sin\delta)/(\cos\lambda\cos\delta)`, over its
        integral :math:`\pi^2\sin^2\theta_m`.

        Examples
        --------
        >>> observatory("auger").exposure([-90, 0, 50]).round(3)
        array([0.189, 0.083, 0.   ])
        """
        cos_dec, _, sin_dec = np.moveaxis(to_vectors(0, dec), -1, 0)
        latitude = np.radians(self.latitude)
        steady, swing = np.sin(latitude) * sin_dec, np.cos(latitude) * cos_dec

        def up_to(zenith: float) -> np.ndarray:
            hour = np.arccos(np.clip((np.cos(np.radians(zenith)) - steady) / swing, -1, 1))
            return swing * np.sqrt(1 - np.cos(hour) ** 2) + hour * steady

        def band(low: float, high: float) -> np.ndarray:
            integral = np.pi**2 * (np.sin(np.radians(high)) ** 2 - np.sin(np.radians(low)) ** 2)
            return (up_to(high) - (up_to(low) if low else 0)) / integral

        if (share := self.vertical_share) is None:
            return band(0, self.max_zenith)
        return share * band(0, _VERTICAL) + (1 - share) * band(_VERTICAL, self.max_zenith)

    def draw_local_angles(
        self, dec: Array, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw zenith angle and azimuth for events at known declinations and unknown times."""
        cos_dec, _, sin_dec = np.moveaxis(to_vectors(0, dec), -1, 0)
        cos_site, _, sin_site = to_vectors(0, self.latitude)
        steady, swing = sin_site * sin_dec, cos_site * cos_dec
        limit = np.arccos(np.clip((np.cos(np.radians(self.max_zenith)) - steady) / swing, -1, 1))
        # The hour angle has the density cos(zenith). Its integral is concave, so Newton's method
        # converges from zero.
        wanted, hour = (
            rng.uniform(-1, 1, limit.shape) * (steady * limit + swing * np.sin(limit)),
            0 * limit,
        )
        for _ in range(12):
            hour += (wanted - steady * hour - swing * np.sin(hour)) / (
                steady + swing * np.cos(hour)
            )
        north = cos_site * sin_dec - sin_site * cos_dec * np.cos(hour)
        azimuth, elevation = to_angles(
            np.stack([-cos_dec * np.sin(hour), north, steady + swing * np.cos(hour)], -1)
        )
        return 90 - elevation, azimuth

    def _local_axes(self, unix_time: Array, precess: bool) -> np.ndarray:
        """Return east, north and up as rows of equatorial vectors."""
        days = finite("unix_time", unix_time) / 86400
        sidereal = np.degrees(erfa.gmst82(_UNIX_EPOCH, days)) + self.longitude
        east, up = to_vectors(sidereal + 90, 0), to_vectors(sidereal, self.latitude)
        axes = np.stack([east, np.cross(up, east), up], axis=-2)
        return axes @ erfa.pmat76(_UNIX_EPOCH, days) if precess else axes

    def to_equatorial(
        self, zenith: Array, azimuth: Array, unix_time: Array, precess: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return J2000 right ascension and declination; azimuth runs anticlockwise from east.

        Nutation and aberration, below 0.01°, are left out. ``precess=False`` gives coordinates for
        the equinox of the date, which agree better with Auger's list of 2022.
        """
        local = to_vectors(azimuth, 90 - as_array(zenith))
        return to_angles(np.einsum("...i,...ij->...j", local, self._local_axes(unix_time, precess)))

    def to_local(
        self, ra: Array, dec: Array, unix_time: Array, precess: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return zenith angle and azimuth; the inverse of :meth:`to_equatorial`."""
        local = np.einsum(
            "...j,...ij->...i", to_vectors(ra, dec), self._local_axes(unix_time, precess)
        )
        azimuth, elevation = to_angles(local)
        return 90 - elevation, azimuth


OBSERVATORIES = {
    "auger": Observatory(-35.2, -69.3, 80.0),
    "auger_vertical": Observatory(-35.2, -69.3, 60.0),
    "telescope_array": Observatory(39.3, -112.91, 55.0),
}


def observatory(site: Any) -> Observatory:
    """Return ``"auger"``, ``"auger_vertical"`` or ``"telescope_array"``, or one's own site."""
    if isinstance(site, Observatory | dict):
        return Observatory(**site) if isinstance(site, dict) else site
    if site not in OBSERVATORIES:
        raise ValueError(
            f"site must be one of {list(OBSERVATORIES)} or an Observatory, got {site!r}"
        )
    return OBSERVATORIES[site]
