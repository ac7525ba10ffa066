"""Results as CSV files."""

from typing import Any

import xarray as xr

from uhecr._files import PathLike, staged_file


def write_csv(result: xr.Dataset, path: PathLike, overwrite: bool = False) -> None:
    """Write a table with one row for each combination of the dimensions.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, and so stays text.
    """

    def as_text(cell: Any) -> Any:
        runs = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if runs else cell

    table = result.to_dataframe().reset_index()
    text = table.select_dtypes(exclude=["number", "bool"])
    table[text.columns] = text.map(as_text)
    with staged_file(path, overwrite) as stage:
        table.rename(columns=as_text).to_csv(stage, index=False)
