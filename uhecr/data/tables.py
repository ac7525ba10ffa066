"""Tables as people save them: finding the header, the columns' meanings and their units."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uhecr._files import PathLike
from uhecr.data.units import SPELLINGS

MAX_TABLE_BYTES = 2**29
"""Largest table that is read: 512 MiB, some ten million rows."""

_SEPARATORS = ("\t", ";", "|", ",", None)  # None is any run of white space
_HEADER_LINES = 1000
_BRACKETS = re.compile(r"[(\[{]\s*(.*?)\s*[)\]}]")
# A spreadsheet's errors, such as #DIV/0!, #N/A and their translations, start a row and no comment.
_COMMENT = re.compile(r"\s*(%|#(?!([¡¿]?[A-Z/0]+[!?]|N/[AD]|NV)([,;|\t]| +[-+.\d])))")
_UNITS = {*SPELLINGS, "vem"}
_GROUPED = r"[-+]?[1-9]\d?\d?(?:{}\d\d\d)+"  # thousands, set apart by a mark


@dataclass
class Column:
    """One column, whose cells are indexed by their place in the file."""

    name: str
    unit: str | None
    cells: pd.Series
    place: str
    """Such as ``"events.csv, line"``."""
    decimal_comma: bool = False

    def refuse_unless(self, valid: np.ndarray, expected: str) -> None:
        """Raise an error that names the first cell that is not ``valid``."""
        if not valid.all():
            first = int(np.argmin(valid))
            raise ValueError(
                f"{self.place} {self.cells.index[first]}, column {self.name!r}: expected "
                f"{expected}, got {str(self.cells.iloc[first])!r}"
            )

    def numbers(self, optional: bool = False) -> np.ndarray:
        """Return the cells as floats; those that are empty are NaN if ``optional``."""
        cells = self.cells
        if not pd.api.types.is_numeric_dtype(cells):
            cells = cells.str.strip().str.replace("−", "-")
            if self.decimal_comma:
                grouped = cells.str.fullmatch(_GROUPED.format(r"\.")).to_numpy()
                self.refuse_unless(~grouped, "a number without a point, which is ambiguous here")
                cells = cells.str.replace(",", ".")
            else:
                commas = cells.str.contains(",").to_numpy()
                self.refuse_unless(~commas, "a number without a comma, which is ambiguous here")
        values = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan, copy=True)
        valid = np.isfinite(values)
        if optional and not valid.all():
            valid |= cells.fillna("").astype(str).str.fullmatch("(?i)|nan|n/?a|null|-+").to_numpy()
        self.refuse_unless(valid, "a number")
        return values


def _meaning(name: str, aliases: Mapping[str, str]) -> tuple[str | None, str | None]:
    """Return which quantity a column's name stands for, if any, and the unit in the name."""
    name = name.lower().strip()
    logarithm = re.fullmatch(
        r"(?:lg|log_?(?:10)?)[ _]?\(?\s*(?:e|energy)\b(.*?)\)?", name.replace("_", " ")
    )
    if logarithm:
        name = f"lge {logarithm[1]}"
    words = re.findall(r"[^\W_]+|°", _BRACKETS.sub(" ", name))
    notes = [note for note in _BRACKETS.findall(name) if note not in ("l", "b", "j2000", "icrs")]
    if len(words) > 1 and words[-1] in _UNITS:
        notes.append(words.pop())
        words = words[:-1] if words[-1] == "in" else words
    spelling = "".join(words)
    quantity = next((key for key, names in aliases.items() if spelling in names.split()), None)
    return quantity, notes[-1] if notes else None


def read_columns(
    path: PathLike,
    aliases: Mapping[str, str],
    is_complete: Callable[[Any], bool],
    columns: Mapping[str, str] | None = None,
    names: Sequence[str] | None = None,
    others: bool = False,
) -> dict[str, Column]:
    """Return the columns that have a meaning, by quantity, and if asked the ``others`` by name.

    ``aliases`` lists each quantity's spellings, and ``columns`` overrides them with exact names.
    The header is the line whose quantities satisfy ``is_complete``, unless ``names`` gives it.
    """
    path, chosen = Path(path).expanduser(), dict(columns or {})
    if unknown := set(chosen) - set(aliases):
        raise ValueError(f"columns may name {list(aliases)}, got {sorted(unknown)}")
    if (size := path.stat().st_size) > MAX_TABLE_BYTES:
        raise ValueError(f"{path} has {size:,} bytes; a table may have {MAX_TABLE_BYTES:,}")
    spellings = {key: value for key, value in aliases.items() if key not in chosen}
    exact = {name.lower(): key for key, name in chosen.items()}

    def quantity(name: str) -> str | None:
        return exact.get(name.lower()) or _meaning(name, spellings)[0]

    def is_header(cells: Sequence[str]) -> bool:
        found = set(map(quantity, cells))
        return is_complete(found) and found >= set(chosen)

    if path.suffix.lower() in (".fits", ".fit", ".fts", ".ecsv"):
        found = _astropy_columns(path, is_header)
    else:
        found = _text_columns(path, is_header, names)
    if found is None:
        wanted = "; ".join(f"{key} ({value.replace(' ', ', ')})" for key, value in aliases.items())
        raise ValueError(
            f"{path} has no header with the needed columns. Known names: {wanted}. Map other names "
            "with columns={quantity: name}, or give a missing header as names=[...]"
        )
    result: dict[str, Column] = {}
    for column in found:
        own = re.sub(r"[/.]", "_", column.name) if others and column.name else None
        if (key := quantity(column.name) or (f"{own}_" if own in aliases else own)) in result:
            raise ValueError(
                f"{path}: both {result[key].name!r} and {column.name!r} could be {key}; choose one "
                f"with columns={{{key!r}: ...}}"
            )
        if key is not None:
            column.unit = column.unit or _meaning(column.name, aliases)[1]
            if column.cells.empty:
                raise ValueError(f"{path} has a header but no rows")
            result[key] = column
    return result


def _astropy_columns(path: Path, is_header: Callable[[Any], bool]) -> list[Column] | None:
    from astropy.table import Table

    is_ecsv = path.suffix.lower() == ".ecsv"
    options = (
        {"format": "ascii.ecsv"} if is_ecsv else {"format": "fits", "unit_parse_strict": "silent"}
    )
    table = Table.read(path, **options)
    table = table[[name for name in table.colnames if table[name].ndim == 1]]
    if not is_header(table.colnames):
        return None
    table.convert_bytestring_to_unicode()
    frame = table.to_pandas().set_axis(range(1, len(table) + 1))
    units = {name: str(table[name].unit or "").lower() or None for name in table.colnames}
    return [Column(name, units[name], frame[name], f"{path}, row") for name in table.colnames]


def _split(lines: Sequence[str], separator: str | None) -> Iterator[list[str]]:
    if separator is None:
        lines = [line.replace("\t", " ").strip() for line in lines]
    return csv.reader(lines, delimiter=separator or " ", skipinitialspace=True)


def _header_cells(line: str, separator: str | None) -> list[str]:
    line = line.lstrip("#% ")
    if separator is None:  # a unit in brackets belongs to the name before it
        line = re.sub(r"\s+(?=[(\[](?:[^\W\d]+|°)[)\]](?:\s|$))", "", line)
    return [cell.strip() for cell in next(_split([line], separator), [])]


def _text_columns(
    path: Path, is_header: Callable[[Any], bool], names: Sequence[str] | None
) -> list[Column] | None:
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as such ({error.reason})") from error
    filled = [k for k, line in enumerate(lines) if line.strip(' \t;,|"-')]
    if long := [k for k in filled if len(lines[k]) > 100_000]:
        raise ValueError(f"{path}, line {long[0] + 1}: a line may have 100,000 characters")
    content = [k for k in filled if not _COMMENT.match(lines[k])]
    candidates = [
        (k, separator, list(names or _header_cells(lines[k], separator)))
        for k in ([-1] if names else filled[:_HEADER_LINES])
        for separator in _SEPARATORS
    ]
    mismatch = None
    for start, separator, header in candidates:
        if not is_header(header):
            continue
        numbers = [k for k in content if k > start and (names or lines[k] != lines[start])]
        first = next(_split([lines[k] for k in numbers[:1]], separator), ["0"] * len(header))
        rows = _split([lines[k] for k in numbers], separator)
        if len(first) != len(header) or is_header(first):
            mismatch = mismatch or (numbers[0] + 1, len(first), len(header))
            continue
        return _to_columns(f"{path}, line", header, list(rows), [k + 1 for k in numbers])
    if mismatch:
        raise ValueError(f"{path}, line " + "{}: {} cells, but the header has {}".format(*mismatch))
    return None


def _to_columns(
    place: str, header: list[str], rows: list[list[str]], numbers: list[int]
) -> list[Column]:
    for number, row in zip(numbers, rows, strict=False):
        if len(row) != len(header):
            raise ValueError(
                f"{place} {number}: {len(row)} cells, but the header has {len(header)}"
            )
    if len(rows) != len(numbers):
        raise ValueError(f"{place} {numbers[len(rows) - 1]}: a quoted cell runs over several lines")
    frame = pd.DataFrame(rows, numbers, range(len(header)), dtype=str)
    units: list[str | None] = [None] * len(header)
    if rows and not re.search(r"\d\b", re.sub(r"cm\^?2", "", " ".join(rows[0]))):
        stated = [cell.strip("[]() ").lower() for cell in rows[0]]
        if set(stated) & _UNITS:  # a row of units below the names
            units, frame = [unit or None for unit in stated], frame.iloc[1:]
    # A comma is a decimal mark if some number shows it to be no separator of thousands.
    sample = frame.head(_HEADER_LINES).stack().str.strip()
    decimal = sample.str.fullmatch(r"[-+−]?\d*,\d+(?:[eE][-+]?\d+)?") & ~sample.str.fullmatch(
        _GROUPED.format(",")
    )
    return [
        Column(name, units[k], frame[k], place, bool(decimal.any()))
        for k, name in enumerate(header)
    ]
