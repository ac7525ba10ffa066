"""Files of each released format, which every later release must open whole."""

from pathlib import Path

import numpy as np

from uhecr import data, models, training

FORMAT_1 = Path(__file__).parent / "formats" / "1"


def test_format_1_dataset_model_and_result():
    showers = data.open(FORMAT_1 / "showers.zarr")
    assert showers.trace.shape == (3, 7, 8) and showers.trace.any()
    stored = data.open_results(FORMAT_1 / "results.zarr")["prediction"]
    prediction = training.predict(models.load(FORMAT_1 / "model"), showers)
    assert np.allclose(prediction.xmax, stored["xmax"], rtol=1e-5)


def test_format_1_sky_network_gives_its_posterior():
    stored = data.open_results(FORMAT_1 / "sky-results.zarr")
    posterior = models.load(FORMAT_1 / "sky").sample(stored["skies"].to_dataset(), 4)
    assert np.allclose(posterior.coefficients, stored["posterior"]["coefficients"], atol=1e-3)
