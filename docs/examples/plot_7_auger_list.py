"""
Auger's public list
===================

The Pierre Auger Collaboration publishes 2,635 arrival directions above 32 EeV under CC BY-SA 4.0,
at DOI 10.5281/zenodo.6759610. Put the file named below into ``sky/`` within the folder
``UHECR_REFERENCE_DATA``. Without it, a simulated list stands in, as the first output says.
"""

import os
from pathlib import Path

from uhecr import data, geometry, interpret, models, physics, plot

model = models.pretrained("sky-auger")
folder = Path(os.environ.get("UHECR_REFERENCE_DATA", "."), "sky")
if (path := folder / "AugerApJS2022_Yr_JD_UTC_Th_Ph_RA_Dec_E_Expo.dat").exists():
    events = data.read_events(path)
    print("These are Auger's events.")
else:
    events = model.scenario.sample(1).isel(sky=0)[["l", "b", "energy"]]
    print("These events are simulated.")
plot.particles(events)

# %%
# The excess towards Centaurus A. Its significance is local, since the cap was found in these data.

above = events.isel(particle=events.energy.values >= 38)
physics.cap_excess(
    above.l, above.b, centre=geometry.equatorial_to_galactic(201.4, -43.0), radius=27
)

# %%
# The network's signal fraction, and the attention that it gives each event. Both assume the γ-ray
# AGNs and JF12, and identify no source.

print(model.sample(events).signal_fraction.quantile([0.025, 0.5, 0.975]).values.round(3))
attention = interpret.attention(model, events)[-1, 0].mean("head")
plot.particles(events, attention, cmap="magma_r")
