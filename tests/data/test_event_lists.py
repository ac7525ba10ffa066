import numpy as np
import pytest
from astropy.table import Table

from uhecr import data
from uhecr.data import tables


@pytest.fixture
def read(tmp_path):
    def read(text, reader=data.read_events, **options):
        (tmp_path / "list.txt").write_bytes(text.encode())
        return reader(tmp_path / "list.txt", **options)

    return read


def assert_expected(events):
    assert np.allclose(
        [events.ra, events.dec, events.energy], [[295.6, 30], [-31, 12.5], [50.9, 100]], atol=0.02
    )
    assert np.allclose([events.l[0], events.b[0]], [8.935, -23.771], atol=0.01)


@pytest.mark.parametrize(
    "text",
    [
        "ra,dec,energy\n295.6,-31,50.9\n30,12.5,100",
        "\ufeffMy events;;\r\n\r\nRA [deg];DEC (°);E in "
        "EeV\r\n295,6;−31;50,9\r\n;;\r\n30;12,5;100\r\n",
        "# RA and Dec are J2000, E is calibrated\n# "
        "more\n#RA\t\tDec\t\t\tE\n295.6\t-31\t50.9\n30\t12.5\t100\n",
        "id RA (deg) Dec (deg) lgE\n'a' 295.6 -31 19.70672\nb   30 12.5 20\n",
        "Glon(l) Glat(b) log10(E/eV)\n8.935 -23.771 19.70672\n147.897 -47.021 20\n",
        'name,"R.A.",Decl.,E_eV\n"a, b","295,6",-31,"5,09e19"\nc,30,"12,5",1e20\n',
        "ra|dec|E\nhour|deg|PeV\n19.70667|-31|50900\n2|12.5|100000\n",
    ],
)
def test_lists_as_people_save_them(text, read):
    assert_expected(read(text))


@pytest.mark.parametrize("suffix", ["fits", "ecsv"])
def test_astropy_formats_with_units(suffix, tmp_path):
    columns = {
        "RAJ2000": np.radians([295.6, 30]),
        "DEJ2000": [-31, 12.5],
        "Energy": [5.09e19, 1e20],
    }
    Table(columns, units=["rad", "deg", "eV"]).write(tmp_path / f"list.{suffix}")
    assert_expected(data.read_events(tmp_path / f"list.{suffix}"))


@pytest.mark.parametrize(
    ("text", "asked", "answer"),
    [
        ("lon lat E\n295.6 -31 50.9\n30 12.5 100", "frame=", {"frame": "equatorial"}),
        ("ra dec E\n295.6 -31 5.09e19\n30 12.5 1e20", "energy_unit", {"energy_unit": "eV"}),
        (
            "ra dec E\n295.6 -31 19.70672\n30 12.5 20",
            "log_energy",
            {"columns": {"log_energy": "E"}},
        ),
        (
            "ra dec E\n5.15919 -0.54105 50.9\n0.5236 0.21817 100",
            "angle_unit",
            {"angle_unit": "rad"},
        ),
        ("295.6 -31 50.9\n30 12.5 100", "names=", {"names": ["ra", "dec", "E"]}),
        (
            "ra dec E energy\n295.6 -31 50.9 1\n30 12.5 100 1",
            "columns=",
            {"columns": {"energy": "E"}},
        ),
    ],
)
def test_what_cannot_be_told_is_asked_for(text, asked, answer, read):
    with pytest.raises(ValueError, match=asked):
        read(text)
    assert_expected(read(text, **answer))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("30;120;50", "line 4, column 'dec'.*120"),
        ("30;10;-5", "line 4, column 'E.*-5"),
        ("30;10;5e19", "line 4, column 'E.*5e19"),
        ("30;;50", "line 4, column 'dec'.*number"),
        ("30;10", "line 4: 2 cells"),
        ("30;10;1,234", "line 4.*ambiguous"),
    ],
)
def test_impossible_cells_are_located(row, message, read):
    with pytest.raises(ValueError, match=message):
        read(f"ra;dec;E [EeV]\n100;10;50\n\n{row}\n")


def test_limits_and_empty_files(read, monkeypatch):
    with pytest.raises(ValueError, match="no rows"):
        read("ra,dec,E\n")
    with pytest.raises(ValueError, match="no header"):
        read("")
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 10)
    with pytest.raises(ValueError, match="a table may have 10"):
        read("ra,dec,E\n100,10,50")


def test_catalogue_names_stay_text(read):
    sources = read(
        "Name;l;b;Distance [kpc];Flux\n007;10;20;3500;1,5\n=NA;30;40;100;2", data.read_catalogue
    )
    assert sources.name.values.tolist() == ["007", "=NA"]
    assert np.allclose([sources.distance, sources.flux], [[3.5, 0.1], [1.5, 2]])


def test_augers_lists(real_events, reference):
    assert [(real_events.energy >= e).sum() for e in (32, 40, 100)] == [2635, 1387, 35]
    assert (real_events.zenith < 60).sum() == 2040 and real_events.unix_time[0] == 1074514681
    assert data.read_events(reference / "auger/auger_catalogSD.csv").sizes["particle"] == 109


LOCAL = "\n5.1 -0.5 50 0.2 6.1\n0.5 0.2 99 0.9 0.4\n3.0 -1.0 40 1.1 3.3"


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("ra dec E zenith azimuth", {"angle_unit": "rad"}),
        ("ra dec E zenith azimuth", {"angle_unit": "Radians"}),
        ("ra_deg dec_deg E zenith azimuth", {"angle_unit": "rad"}),
        ("ra_deg dec_deg E zenith_radians azimuth_rad", {}),
    ],
)
def test_local_angles_in_radians(header, options, read):
    events = read(header + LOCAL, **options)
    assert np.allclose(events.zenith, np.degrees([0.2, 0.9, 1.1]))
    assert np.allclose(events.azimuth, np.degrees([6.1, 0.4, 3.3]))


@pytest.mark.parametrize(
    "header",
    [
        "ra_rad dec_rad E zenith azimuth",
        "ra_deg dec_deg E zenith azimuth",
        "ra_rad dec_rad E zenith_rad azimuth",
    ],
)
def test_local_angles_that_could_be_radians_are_asked_for(header, read):
    with pytest.raises(ValueError, match=r"(zenith|azimuth)' could hold degrees or radians"):
        read(header + LOCAL)


@pytest.mark.parametrize(("unit", "message"), [("Mlyr", "unknown unit"), ("deg", "no unit of")])
def test_distances_in_other_units_are_refused(unit, message, read):
    with pytest.raises(ValueError, match=message):
        read(f"l;b;Distance [{unit}];Flux\n10;20;12;1", data.read_catalogue)


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A", "#NAME?", "#WERT!", "#¡REF!"])
def test_a_spreadsheets_error_does_not_hide_its_row(error, separator, read):
    rows = f"{error} 295.6 -31 50.9\n#NOTE! a comment\n#1 10 10 10\n2 30 12.5 100"
    rows = rows.replace(" ", separator).replace(f"!{separator}a", "! a")
    assert_expected(read(separator.join(["id", "ra", "dec", "E\n"]) + rows))
    with pytest.raises(ValueError, match="line 2, column 'E': expected a number"):
        read(separator.join(["E", "ra", "dec", "id\n"]) + rows)
