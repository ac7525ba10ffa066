import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot

from uhecr import geometry, physics, plot


@pytest.mark.parametrize("ordering", ["RING", "NESTED"])
def test_an_off_centre_source_lies_on_its_pixels_left_of_the_centre(ordering):
    coords = xr.Coordinates(geometry.pixel_coordinates(8, ordering))
    near = geometry.angular_distance(coords["l"], coords["b"], 70, 40) < 12
    ax = plot.healpix_map(
        xr.DataArray(near * 1.0, coords, "pixel"), pyplot.subplots()[1], False, cmap="Reds"
    )
    plot.mark_sources(physics.make_catalogue("$a^", 70, 40, 1, 1), ax, names=1, alpha=0)
    ax.figure.canvas.draw()
    x, y = ax.transData.transform(ax.collections[-1].get_offsets()[0])
    image = np.asarray(ax.figure.canvas.buffer_rgba())[::-1].astype(int)
    rows, columns = np.nonzero(image[..., 0] - image[..., 1] > 90)
    assert np.hypot(columns.mean() - x, rows.mean() - y) < 5
    assert x < ax.transData.transform((0, 0))[0] - 50


def test_figure_5_colours_only_the_signal(skies):
    sky = skies.isel(sky=0)
    coloured = plot.particles(sky).collections[-1].get_array()
    assert np.array_equal(coloured, np.sort(sky.energy[sky.is_signal]))
