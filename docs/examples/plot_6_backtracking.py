"""
Backtracking a real event
=========================

Telescope Array recorded a particle of 244 EeV from right ascension 255.8° and declination 16.1°
(DOI 10.5281/zenodo.8427755). Where it entered the Galaxy depends on its charge and the field.
"""

import numpy as np

from uhecr import geometry, physics, plot

l, b = geometry.equatorial_to_galactic(255.8, 16.1)
charges = np.arange(1, 27)

figure, (ax,) = plot.panels(size=(6, 4))
for field in ("JF12", "PT11_ASS", "UF23_base", "UF23_twistX"):
    l_out, b_out = physics.backtrack(field, l, b, rigidity=244 / charges)
    ax.plot(l_out, b_out, ".-", label=field)
ax.plot(l, b, "k*", ms=12, label="arrival")
ax.set(xlabel="Galactic longitude [°]", ylabel="Galactic latitude [°]", title="Charges 1 to 26")
ax.invert_xaxis()
ax.legend()
