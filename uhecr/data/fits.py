"""Sky maps as HEALPix FITS files."""

import numpy as np
import xarray as xr

from uhecr._files import PathLike, staged_file
from uhecr.geometry.healpix import write_maps


def write_fits(maps: xr.DataArray | xr.Dataset, path: PathLike, overwrite: bool = False) -> None:
    """Write sky maps, with their frame and ordering, for healpy to read.

    Every variable along ``pixel`` gives one column for each entry of its other dimensions, named
    like ``attention_layer0_head3``. Empty pixels are ``UNSEEN``.
    """
    maps = maps.to_dataset(name=maps.name or "map") if isinstance(maps, xr.DataArray) else maps
    if not {"nside", "ordering", "frame", "pixel"} <= set(maps.coords):
        raise ValueError(
            "a map needs the coordinates pixel, nside, ordering and frame, as from sky_map"
        )
    if not np.array_equal(maps["pixel"], np.arange(12 * int(maps["nside"]) ** 2)):
        raise ValueError("a map must hold all its pixels, in order; mask with .where(...) instead")
    columns = {}
    for name, values in maps.items():
        if "pixel" in values.dims:
            values = values.transpose(..., "pixel")
            for index in np.ndindex(values.shape[:-1]):
                suffix = "".join(f"_{dim}{k}" for dim, k in zip(values.dims, index, strict=False))
                columns[f"{name}{suffix}"] = values.values[index]
    with staged_file(path, overwrite) as stage:
        table = np.array(list(columns.values()), float)
        write_maps(str(stage), table, list(columns), maps["ordering"].item(), maps["frame"].item())
