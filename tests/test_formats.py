"""Files of each released format, which every later release must open whole."""

from pathlib import Path

import numpy as np
import torch
from scipy.stats import norm, qmc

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
    model, skies = models.load(FORMAT_1 / "sky"), stored["skies"].to_dataset()
    # The numbers from which the stored draws were made.
    noise = torch.tensor(norm.ppf(qmc.Sobol(len(model.targets), rng=0).random(4))).float()
    with torch.no_grad():
        context = model.context(model.examples(skies)[:])
        draws = model.flow.transform(noise.repeat(len(context), 1, 1), context)
    coefficients = model.scenario.from_standard(draws)[0].transpose(0, 2, 1)
    assert np.allclose(coefficients, stored["posterior"]["coefficients"], atol=1e-3)
    assert training.predict(model, skies).coefficients.notnull().all()
