"""
Learned symmetry (Fig. 3)
=========================

Each map compares the positional encoding of the red sensor with all others. The network was
never told that its array is hexagonal.
"""

from uhecr import interpret, models, plot

model = models.pretrained("shower-transformer")
plot.cosine_panels(interpret.cosine_similarity(model.positional_encoding, model.grid))

# %%
# The orbit score is the mean cosine of sensors that a symmetry exchanges, minus that of the others.

test = interpret.orbit_test(model.positional_encoding, model.grid)
plot.null_test(test)
test[["score", "score_low", "score_high", "p_value"]]

# %%
# How often a sensor is hit shapes its encoding too. The same training on shuffled labels shows how
# much of the score needs no physics.

control = models.pretrained("shower-shuffled-labels")
print(f"{interpret.orbit_test(control.positional_encoding, control.grid).score:.2f}")
