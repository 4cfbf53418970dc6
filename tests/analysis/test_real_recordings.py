"""Public recordings against figures that were worked out by other code."""

import numpy as np
import pytest
from support import SHARED, require

from bioloop.analysis.analyze import analyze
from bioloop.analysis.measures import measure
from bioloop.analysis.readers import read
from bioloop.analysis.verdict import judge
from bioloop.errors import InputError

KEYS = "channels duration_s spikes mean_rate_hz active_electrodes active_rate_hz bursts_per_min"
KEYS = [*KEYS.split(), "mean_sttc"]
TOLERANCES = [0, 0.51, 0, 0.00051, 0, 0.0051, 0.051, 0.006]
EXPECTED = {
    "CTX_TC51*DIV07_A.h5": (18, 911, 3117, 0.190, 8, 0.41, 1.1, 0.55),
    "CTX_TC51*DIV21_C.h5": (57, 911, 331063, 6.375, 46, 7.89, 35.5, 0.59),
    "CTX_TC71*DIV07_D.h5": (17, 911, 499, 0.032, 0, None, 0.0, None),
    "CTX_TC82*DIV07_A.h5": (35, 912, 11633, 0.365, 22, 0.56, 2.9, 0.74),
    "CTX_TC82*DIV14_A.h5": (50, 912, 85171, 1.869, 40, 2.33, 10.9, 0.71),
    "CTX_TC82*DIV21_A.h5": (51, 911, 116074, 2.497, 41, 3.10, 41.6, 0.70),
    "CTX_TC82*DIV28_A.h5": (54, 911, 46711, 0.949, 40, 1.27, 4.8, 0.82),
    "NGN2*.mat": (64, 600, 7753, 0.202, 11, 0.94, 0.1, 0.00),
    "mcs_W8*.h5": (8, 20, 224, 1.421, 8, 1.42, 27.4, 0.95),
    "example*.csv.gz": (14, 58, 10497, 12.999, 12, 15.15, 12.5, 0.83),
}


def recording(pattern):
    found = list((SHARED / "recordings").glob(pattern))
    require(found, "the public recordings are not beside the checkout")
    return found[0]


@pytest.mark.parametrize("pattern", EXPECTED)
def test_the_busiest_well_measures_as_expected(pattern):
    well = max(analyze(recording(pattern)).summary()["wells"], key=lambda well: well["spikes"])
    for key, expected, tolerance in zip(KEYS, EXPECTED[pattern], TOLERANCES, strict=True):
        assert well[key] == pytest.approx(expected, abs=tolerance), key
    assert well["usable"] == (not pattern.startswith(("CTX_TC71", "NGN2")))


def test_the_whole_plate():
    wells = analyze(recording("example*.csv.gz")).summary()["wells"]
    column = {key: [well[key] for well in wells] for key in KEYS}
    assert len(wells) == 20
    totals = [sum(column[key]) for key in ("channels", "spikes", "active_electrodes")]
    assert totals == [269, 100957, 241]
    assert np.median(column["bursts_per_min"]) == pytest.approx(9.4, abs=0.05)
    assert np.median(column["mean_sttc"]) == pytest.approx(0.71, abs=0.005)


@pytest.mark.parametrize(
    ("pattern", "window_s", "usable"),
    [
        ("CTX_TC71*", 30, False),
        ("CTX_TC71*", 60, False),
        ("NGN2*", 30, False),
        ("CTX_TC82*DIV07*", 60, True),
        ("CTX_TC82*DIV28*", 30, True),
    ],
)
def test_every_short_baseline_gets_the_whole_recordings_verdict(pattern, window_s, usable):
    (whole,) = read(recording(pattern))
    for start_s in range(0, int(whole.duration_s) - window_s, window_s):
        part = slice(*whole.times_s.searchsorted([start_s, start_s + window_s]))
        activity = measure(whole.times_s[part] - start_s, whole.electrodes[part], window_s)
        assert judge(activity).usable == usable, start_s


@pytest.mark.parametrize("pattern", ["CTX_TC71*", "NGN2*", "mcs*", "example*"])
@pytest.mark.parametrize("share", [0.0002, 0.1, 0.5, 0.9])
def test_a_truncated_file_is_refused(pattern, share, tmp_path):
    content = recording(pattern).read_bytes()
    (tmp_path / "cut").write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError, match="truncated"):
        read(tmp_path / "cut")
