"""
Where the heads look (Fig. 6)
=============================

The mean relative attention of each head over 1,000 skies.
"""

from uhecr import interpret, models, plot

model = models.pretrained("sky")
skies, sources = model.scenario.sample(1000, seed=1), model.scenario.sources
attention = interpret.attention(model, skies).isel(layer=-1)
plot.attention_maps(interpret.sky_map(attention, skies.l, skies.b), sources)

# %%
# The p-value tests each map's concentration against attention that is shuffled within each sky.

heads = interpret.head_summary(attention, skies.l, skies.b, sources)
columns = ["concentration", "concentration_low", "concentration_high", "p_value", "nearest_source"]
heads.reset_coords()[columns].to_dataframe().round(3)
