"""
A simulated sky (Fig. 5)
========================

Stars are the sources, coloured points their particles after the Galactic field, and grey points
the background. The empty region is the part of the sky that Auger does not see.
"""

from uhecr import models, plot, training

model = models.pretrained("sky")
skies = model.scenario.sample(1, seed=1)
sky = skies.isel(sky=0)
plot.mark_sources(model.scenario.sources, plot.particles(sky), names=3)

# %%
# From the particles alone, the network infers how this sky's deflections differ from JF12's.

plot.corner({"network": training.predict(model, skies).isel(sky=0)}, truth=sky)
