"""The physics against outside references, as the tables of the documentation.

UHECR_REFERENCE_DATA=folder python benchmarks/validation.py
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from timing import print_table

from uhecr import data, geometry, physics, simulate


def fields(folder: Path) -> None:
    points = pd.read_csv(folder / "gmf/gmf_field_reference.csv").groupby("model")
    rows = []
    for name, rays in pd.read_csv(folder / "gmf/gmf_backtrack_reference.csv").groupby("model"):
        field, table = physics.galactic_field(name), points.get_group(name).iloc[:, 2:].values
        ends = physics.backtrack(field, rays.l_deg, rays.b_deg, rays.rigidity_EV)
        error = geometry.angular_distance(*ends, rays.l_out_deg, rays.b_out_deg)
        rows.append(
            {
                "Field": name,
                "Largest field error": f"{abs(field(table[:, :3]) - table[:, 3:]).max():.0e} µG",
                "Median ray error": f"{np.median(error):.5f}°",
                "99% ray error": f"{np.percentile(error, 99):.3f}°",
            }
        )
    print_table(rows)
    event = np.loadtxt(folder / "sky/tasd_highest_event_244EeV_backtrack_JF_PT_eq.dat")
    l, b = geometry.equatorial_to_galactic(event[:, 0], event[:, 1])
    for name, part in (("JF12", slice(1, 5)), ("PT11_ASS", slice(5, 9))):
        ends = physics.backtrack(name, l[0], b[0], event[0, 3] / np.array([1, 6, 14, 26]))
        print(name, "244 EeV event:", geometry.angular_distance(*ends, l[part], b[part]).round(3))


def anisotropy(folder: Path) -> None:
    events = data.read_events(folder / "sky/AugerApJS2022_Yr_JD_UTC_Th_Ph_RA_Dec_E_Expo.dat")
    site = physics.observatory("auger").weighted_like(events.zenith)
    for precess in (False, True):
        ours = site.to_equatorial(events.zenith, events.azimuth, events.unix_time, precess)
        miss = geometry.angular_distance(*ours, events.ra, events.dec)
        print(f"Local angles, {precess=}: median {np.median(miss):.2f}°, largest {miss.max():.2f}°")
    above = events.isel(particle=events.energy.values >= 38)
    centre = geometry.equatorial_to_galactic(201.4, -43.0)
    print(physics.cap_excess(above.l, above.b, centre, 27, site))
    above = events.isel(particle=events.energy.values >= 40)
    for sources in physics.CATALOGUES:
        fit = physics.catalogue_fit(above.l, above.b, sources, site)
        print(sources, fit.drop_dims(["trial_fraction", "trial_width"]))


def likelihood(n_skies: int = 1000, n_posteriors: int = 12) -> None:
    scenario, total, information = simulate.SkyScenario(), np.zeros(9), np.zeros((9, 9))
    skies = scenario.sample(n_skies, seed=3)
    for sky in (skies.isel(sky=k) for k in range(n_skies)):
        scores = simulate.SkyLikelihood(scenario, sky).scores(sky.coefficients)
        total, information = total + scores.sum(axis=0), information + scores.T @ scores
    print(f"Zero mean score: χ² = {total @ np.linalg.solve(information, total):.1f} for 9")
    few = skies.isel(sky=slice(n_posteriors))
    draws = simulate.exact_posterior(scenario, few, draws=100).coefficients
    pulls = (few.coefficients - draws.mean("draw")) / draws.std("draw")
    print(f"Exact posteriors: {pulls.size} pulls, mean {pulls.mean():.2f}, width {pulls.std():.2f}")


if __name__ == "__main__":
    fields(Path(os.environ["UHECR_REFERENCE_DATA"]))
    anisotropy(Path(os.environ["UHECR_REFERENCE_DATA"]))
    likelihood()
