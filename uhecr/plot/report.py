"""A report as one self-contained HTML page."""

import base64
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from uhecr._files import PathLike, staged_file


class Report:
    """Collects headings, text, tables and figures. All text is escaped, and so stays text.

    Parameters
    ----------
    title : str
    folder : path
        Receives ``report.html``, and each figure as PDF and PNG under ``figures/``.
    """

    def __init__(self, title: str, folder: PathLike) -> None:
        self.title, self.folder = title, Path(folder).expanduser()
        self._blocks: list[dict[str, Any]] = []

    def heading(self, text: str) -> None:
        """Start a section."""
        self._blocks.append({"kind": "heading", "text": text})

    def text(self, text: str, lead: bool = False) -> None:
        """Add a paragraph; a ``lead`` stands out."""
        self._blocks.append({"kind": "lead" if lead else "text", "text": text})

    def table(self, rows: Sequence[Mapping[str, Any]], caption: str = "") -> None:
        """Add a table whose columns are the keys of the rows."""
        columns = list(dict.fromkeys(key for row in rows for key in row))
        self._blocks.append({"kind": "table", "columns": columns, "rows": rows, "text": caption})

    def figure(self, name: str, figure: Any, caption: str) -> None:
        """Save a figure, or that of some axes, under ``name``; embed it, and close it."""
        from matplotlib import pyplot

        figure = figure.figure
        for suffix in ("pdf", "png"):
            path = self.folder / "figures" / f"{name}.{suffix}"
            with staged_file(path) as stage:
                figure.savefig(stage, format=suffix)
        pyplot.close(figure)
        image = base64.b64encode(path.read_bytes()).decode()
        width = round(100 * figure.get_figwidth())
        self._blocks.append({"kind": "figure", "image": image, "width": width, "text": caption})

    def write(self) -> Path:
        """Write the page, and return its path."""
        source = files("uhecr.plot").joinpath("report.html").read_text("utf-8")
        page = jinja2.Template(source, autoescape=True).render(
            title=self.title, blocks=self._blocks
        )
        path = self.folder / "report.html"
        with staged_file(path) as stage:
            stage.write_text(page, "utf-8")
        return path
