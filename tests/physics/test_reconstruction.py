import numpy as np

from uhecr import models, physics


def test_rise_time_of_an_exponential():
    trace = np.diff(-np.exp(-np.arange(2001) * 25 / 800))
    assert np.isclose(physics.rise_time(trace), 800 * np.log(0.9 / 0.5), rtol=1e-3)
    assert np.isnan(physics.rise_time(np.zeros(10)))


def test_too_few_or_collinear_sensors_give_nan(grid):
    signal = np.zeros((4, len(grid)))
    signal[1, 0] = signal[2, [0, 1, 4]] = signal[3, [0, 1, 2]] = 50
    fit = physics.fit_shower(np.pad(grid.positions, ((0, 0), (0, 1))), 0 * signal, signal)
    assert np.isnan(fit.zenith).tolist() == [True, True, True, False]


def test_fit_agrees_with_auger(real_showers):
    real = real_showers.isel(event=real_showers.zenith.values < 60)
    fit = models.reconstruct(real)
    axes = [physics.shower_axis(d.zenith, d.azimuth) for d in (fit, real)]
    assert np.median(np.degrees(np.arccos((axes[0] * axes[1]).sum(-1)))) < 0.8
    assert abs(np.median(fit.s1000 / real.s1000) - 1) < 0.05
    assert np.log(fit.energy / real.energy).std() < 0.08
