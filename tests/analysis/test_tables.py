import gzip

import openpyxl
import pytest

from bioloop.analysis.readers import cells, read
from bioloop.errors import InputError

CLEAN = "time_s,electrode\n100.5,7\n101.25,12\n1200.125,7\n"
AXION = (
    "Investigator,Zoë,Time (s),Electrode,Amplitude(mV)\r\n"
    '   Plate Type,"48, clear",1.5,A10_11,0.1\r\n'
    "Actual File Section Run,0s to 10s,2.5,A2_12,0.1\r\n"
    ",,4,A2_34,0.1\r\n"
    ",,10,A2_12,0.1\r\n"
    "   Threshold,6\r\n"
    "\r\nWell Information\r\nWell,A1,A2,A3,A4,A5,A6\r\nConcentration,1,2,3,4,5,6\r\n"
)


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "spikes").write_bytes(content.encode() if isinstance(content, str) else content)
        return read(tmp_path / "spikes")

    return load


def assert_clean(recordings):
    (recording,) = recordings
    assert recording.times_s.tolist() == [0, 0.75, 1099.625]
    assert [recording.labels[index] for index in recording.electrodes] == ["7", "12", "7"]
    assert (recording.duration_s, recording.labels) == (1099.625, ("7", "12"))


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "byte order mark": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": "Time (µs);Channel\n100500000;7\n101250000;12\n1200125000;7".encode("cp1252"),
    "micro sign": "Time [µs],Channel\n100500000,7\n101250000,12\n1200125000,7",
    "decimal comma": "Time;Electrode\n100,5;7\n101,25;12\n1.200,125;7\n",
    "quoted decimal comma": 'time,channel\n"100,5",7\n"101,25",12\n"1200,125",7\n',
    "thousands": 'time_s,channel\n100.5,7\n101.25,12\n"1,200.125",7\n',
    "three decimals": "time_s;channel\n100,500;7\n101,250;12\n1200,125;7\n",
    "title and footer": f"Spike times by electrode\n\n{CLEAN},\n\nExported on Monday\n",
    "repeated heading": CLEAN.replace("101.25", "time_s,electrode\n# a pause, 2 s, 3\n101.25"),
    "row of units": "Channel ID,Spike time\n,ms\n7,100500\n12,101250\n7,1200125\n",
    "index column": ",electrode,uV,time_s\n0,7.0,3,1200.125\n1,12.0,3,101.25\n2,07,3,100.5\n",
    "ragged": "time_s,electrode,remark\n100.5,7\n101.25,12,odd\n1200.125,7,,,\n",
    "aligned": "  time (s)   channel\n    100.5        7\n   101.25       12\n 1200.125   7 \n",
    "no heading": "7,100.5\n12,101.25\n7,1200.125\n",
    "savetxt": "1.005e+02 7.000e+00\n1.0125e+02 1.200e+01\n1.200125e+03 7.000e+00\n",
    "savetxt heading": "# time_s electrode\n1.005e+02 7.0e+00\n101.25 1.2e+01\n1200.125 7\n",
}


@pytest.mark.parametrize("name", SAME_AS_CLEAN)
def test_a_table_reads_the_same_however_it_was_saved(name, load):
    assert_clean(load(SAME_AS_CLEAN[name]))


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Dish 3"], [], ["Time (s)", "Electrode"], [100.5, 7], [101.25, 12], [1200.125, 7]]:
        book.active.append(row)
    book.save(tmp_path / "spikes.xlsx")
    assert_clean(read(tmp_path / "spikes.xlsx"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "neither text nor a known format"),
        ("name,age\nA,3\n", "no row that names a time and an electrode"),
        ("1,2\n3,4\n", "no row that names"),
        ("time_s,electrode\n", "no spikes"),
        ("time_s,electrode\n1.5,3\n", "duration is unknown"),
        (CLEAN + "\nsoon,3\n", "row 6: the time 'soon' is not a number"),
        (CLEAN + "NaN,3\n", "row 5: the time 'NaN'"),
        (CLEAN + "1300.\n1301,3", "row 5: the electrode is missing"),
        (CLEAN + "1300,2.5\n", "row 5: '2.5' is not a whole"),
        (CLEAN + "1300,5,7\n", "row 5 has 3 cells under 2 headings"),
        ("time_ms;electrode\n1.250;7\n2.500;7\n", "row 2: .* could be 1.25 or 1250"),
        ("time (samples),electrode\n5,1\n9,1\n", "unit of column"),
        ("timestamp,channel\n25000,1\n50000,1\n", "no unit"),
        ('time_s,electrode,remark\n1,1,\n2,1,"odd\n3,1,\n4,1,\n', "stray quote"),
        ("time,time,electrode\n1,2,3\n", "rival columns"),
        (AXION[: AXION.index("A2_12,0.1\r\n   Th") + 4], "row 5: 'A2_1' .* cut short"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(content, message, load):
    with pytest.raises(InputError, match=message):
        load(content)


def test_text_that_unpacks_past_the_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr(cells, "MAX_BYTES", 10_000)
    with pytest.raises(InputError, match="GB of text"):
        load(gzip.compress(CLEAN.encode() * 1000))


def test_an_axion_list_is_split_into_wells_on_one_clock(load):
    second, tenth = load(AXION)
    assert (second.well, second.labels, second.duration_s) == ("A2", ("12", "34"), 10)
    assert second.times_s.tolist() == [2.5, 4, 10]
    assert second.positions_um.tolist() == [[0, 200], [400, 600]]
    assert (tenth.well, tenth.times_s.tolist(), tenth.duration_s) == ("A10", [1.5], 10)


def test_an_axion_section_may_start_late(load):
    second, _ = load(AXION.replace("0s to", "1s to"))
    assert (second.times_s.tolist(), second.duration_s) == ([1.5, 3, 9], 9)


def test_a_well_column_splits_a_plain_table(load):
    wells = load("well,time_s,electrode\nb1,1.5,3\nA1,2.5,3\nB1,4.5,4\n")
    assert [(well.well, well.times_s.tolist()) for well in wells] == [("A1", [1]), ("B1", [0, 3])]
