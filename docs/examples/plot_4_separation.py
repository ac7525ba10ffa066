"""
Signal and background (Fig. 7)
==============================

Each sky's summed attention on its signal, and on equally many background particles. Background
that is matched in direction and energy gets nearly as much as the signal: the heads know where
signal arrives, and not which particle it is.
"""

from uhecr import interpret, models, plot

model = models.pretrained("sky")
skies = model.scenario.sample(300, seed=1)
attention = interpret.attention(model, skies).isel(layer=-1)
result = interpret.separation(attention, skies.is_signal, match=skies)

figure, axes = plot.panels(2, 4, size=(3.4, 2.6))
for head, ax in enumerate(axes):
    plot.separation(result.sel(head=head), ax).locator_params(nbins=4)

# %%
# Which inputs does that attention depend on?

ranking = interpret.against_untrained(
    lambda network: interpret.attributions(network, skies.isel(sky=slice(4)), draws=1), model
)
plot.intervals(ranking, "importance", by="weights")
