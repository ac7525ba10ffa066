import numpy as np
import pytest

from uhecr import geometry, interpret, plot


@pytest.mark.parametrize(
    ("layout", "area"), [(geometry.HexGrid(2, 2.0), 2 * 3**0.5), (geometry.SquareGrid(3, 2.0), 4)]
)
def test_cells_tile_the_lattice_and_hold_their_values(layout, area, rng):
    cosine = interpret.cosine_similarity(rng.normal(size=(len(layout), 3)), layout).isel(
        reference=1
    )
    cells = plot.hex_map(cosine).collections[-1]
    corners = cells.get_paths()[4].vertices[:-1]
    x, y = corners.T
    assert np.allclose(corners.mean(axis=0), layout.positions[4])
    assert np.isclose((x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2, area)
    assert np.isclose(x.max() - x.min(), 2)
    assert np.array_equal(cells.get_array(), cosine)


def test_report_keeps_text_as_text(tmp_path):
    report = plot.Report("<b>title", tmp_path)
    report.text("<script>alert(1)</script>")
    report.table([{"<i>": "{{ 7 * 7 }}<img>"}])
    page = report.write().read_text()
    assert not any(tag in page for tag in ("<b>", "<script>", "<i>", "<img>"))
    assert "{{ 7 * 7 }}&lt;img&gt;" in page
