import json
import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from uhecr import data, geometry


def station(x, y, signal, selected=1, **fields):
    trace = [0.0] * 10 + [2.0] * 140
    defaults = {"id": 1, "t": 999_999_001, "sat": 0, "signalStartBin": 10, "signalStopBin": 460}
    position = {"x": 2e4 + x, "y": y - 3e4, "signal": signal, "isSelected": selected}
    return (
        defaults | position | {"pmt1": trace, "pmt2": [], "pmt3": [2 * v for v in trace]} | fields
    )


@pytest.fixture
def event():
    stations = [
        station(1490, 30, 70.0, t=999_999_004),
        station(0, 0, 700.0, sat=1),
        station(1510, 0, 7.0),  # shares a site with the first
        station(9000, 0, 14.0),  # beyond the grid
        station(-1500, 0, 1.8, selected=2, t=None),
        station(750, 1299, 5.0, selected=0),
    ]
    eyes = [{"xmax": 700, "dxmax": 10}, {"xmax": 800, "dxmax": 20}]
    return {"sdrec": {"energy": 50, "theta": 20, "phi": -90}, "stations": stations, "fdrec": eyes}


def read(event, tmp_path):
    (tmp_path / "event.json").write_text(json.dumps(event))
    return data.read_auger_events(tmp_path / "event.json")


def test_every_trap_of_the_format(event, tmp_path):
    shower = read(event, tmp_path).isel(event=0)
    assert shower.status[:6].values.tolist() == [1, 1, 0, 3, 0, 3]
    assert shower.signal[:5].values.tolist() == [700, 70, 0, 0, 0]
    assert shower.time[:2].values.tolist() == [0, 3]
    assert shower.saturated[:2].values.tolist() == [True, False]
    assert (shower.trace[:2] == 3).all() and not shower.trace[2:].any()
    assert (shower.sensors_outside_grid, shower.signal_outside_grid) == (2, 21)
    assert np.isclose(shower.signal_outside_trace, 770 * 20 / 140)
    assert (shower.azimuth, shower.xmax) == (270, pytest.approx(720))
    assert (shower.offset_x[1], shower.offset_y[1]) == (-10, 30)


def test_file_folder_and_zip_agree(event, tmp_path):
    single = read(event, tmp_path)
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("deep/event.JSON", "\ufeff" + json.dumps(event, indent=2))
        archive.writestr("__MACOSX/deep/._event.json", b"\0\5")
    xr.testing.assert_identical(single, data.read_auger_events(tmp_path))
    xr.testing.assert_identical(single, data.read_auger_events(tmp_path / "all.zip"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda e: e.pop("sdrec"), "no field 'sdrec'"),
        (lambda e: e["sdrec"].update(energy=np.inf), "energy must be positive and finite"),
        (lambda e: e.update(stations=[]), "no selected station"),
        (lambda e: e["stations"][0].update(t=None), "'t' must be finite"),
        (lambda e: e["stations"][0].update(x=20_750), "nearest site"),
        (lambda e: e["stations"][0].update(pmt1=[], pmt3=[]), "no working PMT"),
    ],
)
def test_bad_events_are_named(event, tmp_path, damage, message):
    damage(event)
    with pytest.raises(ValueError, match=f"event.json.*{message}"):
        read(event, tmp_path)


def test_catalogue(real_showers, reference):
    triggered = real_showers.status == data.Status.TRIGGERED
    assert real_showers.sizes["event"] == 88
    assert triggered.sum() + real_showers.sensors_outside_grid.sum() == 1812
    table = pd.read_csv(reference / "auger/auger_catalogSD.csv", index_col="id")
    assert np.allclose(real_showers.zenith, table.theta[real_showers.name.values], atol=0.11)
    clean = (triggered & ~real_showers.saturated & (real_showers.signal > 50)).values
    assert (
        2.7
        < np.median(real_showers.trace.sum("bin").values[clean] / real_showers.signal.values[clean])
        < 3.1
    )
    assert real_showers.offset_z.notnull().all()


def test_station_map_restores_the_listed_heights(real_showers, reference):
    plain = data.read_auger_events(reference / "auger/uhecr_catalog.zip", geometry.HexGrid(14))
    assert plain.sensors_outside_grid.sum() == 0
    assert plain.offset_z.isnull().any("sensor").sum() == 76
    assert abs(real_showers.offset_z).max() < 150
