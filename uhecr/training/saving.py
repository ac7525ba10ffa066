"""Training whose result is a saved model."""

from typing import Any

import xarray as xr

from uhecr._files import PathLike, resolved
from uhecr.models.storage import require_writable, save
from uhecr.training.fitting import fit


def fit_and_save(
    model: Any, source: Any, path: PathLike, overwrite: bool = False, **options: Any
) -> xr.Dataset:
    """Run :func:`fit` with these ``options``, and :func:`uhecr.models.save` the result.

    The checkpoint is ``<path>.checkpoint``, from which the same call resumes. A path that cannot
    take the model is refused before the training. ``overwrite`` replaces a model, and the
    checkpoint of a run with other settings.
    """
    checkpoint = (folder := resolved(path)).with_name(f"{folder.name}.checkpoint")
    require_writable(folder, overwrite or checkpoint.exists())
    history = fit(model, source, checkpoint=checkpoint, restart=overwrite, **options)
    if history.attrs["rank"] == 0:
        last = history.isel(record=-1)
        notes = {name: last[name].item() for name in ("examples", "seconds", "loss")}
        save(model, folder, overwrite=True, notes={"training": options | notes})
    return history
