"""A culture's results depend on its seed and pulses, not on ticks, rests or being saved."""

from itertools import pairwise

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from bioloop.analysis.measures import measure
from bioloop.culture.assays import listen, stimulate
from bioloop.culture.model import Culture
from bioloop.culture.settings import KINDS, CultureSettings
from bioloop.errors import Fault, InputError
from bioloop.rig.array import DAY_US
from bioloop.rig.geometry import Geometry
from bioloop.rig.signals import Purpose, biphasic

SPAN_US = 4_000_000


def pulse(time_us, electrode=10, amplitude_ua=2.5, phase_us=120):
    return biphasic(time_us, electrode, amplitude_ua, phase_us, Purpose.PROBE)


PULSES = [pulse(at, site) for at in range(0, SPAN_US, 24_960) for site in (10, 11, 27, 44)]


def run(culture, cuts_us):
    pieces = [
        culture.advance(end, [each for each in PULSES if start <= each.time_us < end])
        for start, end in pairwise([culture.now_us, *cuts_us])
    ]
    return np.hstack([np.array(piece) for piece in pieces])


@settings(max_examples=20)
@given(
    st.sampled_from(KINDS),
    st.lists(st.integers(0, SPAN_US) | st.sampled_from([0, 1000, 24_960, 24_961]), max_size=40),
)
def test_any_cut_of_time_gives_the_same_spikes(kind, cuts_us):
    whole = run(Culture(kind, 1), [SPAN_US])
    assert whole.size
    assert np.array_equal(run(Culture(kind, 1), [*sorted(cuts_us), SPAN_US]), whole)


def test_ticks_shorter_than_a_step_give_the_same_spikes():
    whole = run(Culture("plastic", 1), [1_000_000])
    assert np.array_equal(run(Culture("plastic", 1), range(400, 1_000_001, 400)), whole)


def test_a_flood_of_pulses_loses_no_spike():
    flood = [pulse(0, site, 3.0) for site in range(64)] * 300
    culture = Culture("empty", 0)
    spikes = culture.advance(20_000, flood)
    working = set(culture.geometry.usable) - set(culture.dead_electrodes)
    assert np.all(np.bincount(spikes.electrodes)[sorted(working)] >= 300)
    assert np.all(np.diff(spikes.times_us) >= 0)


@pytest.mark.parametrize(
    "pulses",
    [
        [pulse(0, 64)],
        [pulse(0, -1)],
        [pulse(-1)],
        [pulse(1000)],
        [pulse(500), pulse(400)],
        [pulse(0, amplitude_ua=float("nan"))],
        [pulse(0, phase_us=-200)],
    ],
)
def test_a_bad_pulse_is_refused_before_time_moves(pulses):
    culture = Culture("empty", 0)
    with pytest.raises(InputError, match="must be finite, on one of"):
        culture.advance(1000, pulses)
    assert culture.now_us == 0


def test_time_cannot_run_backwards():
    with pytest.raises(InputError, match="past"):
        Culture("empty", 0).rest(-1)


def test_a_culture_bursts_as_before_after_years_of_rest():
    culture = Culture("mature", 3)
    before = measure(*listen(culture, 200))
    culture.rest(1000 * DAY_US + 7)
    assert culture.now_us == 200_000_000 + 1000 * DAY_US + 7
    after = measure(*listen(culture, 200))
    assert after.active_rate_hz == pytest.approx(before.active_rate_hz, rel=0.35)


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_culture_goes_on_bit_for_bit(kind, tmp_path):
    culture = Culture(kind, 2, settings=CultureSettings(artifact_tail_scale=1.5))
    culture.scale_site(10, 0.5)
    run(culture, [24_960 * 40 + 1234])  # Direct spikes and artifacts are still on their way.
    culture.save(tmp_path / "dish")
    loaded = Culture.load(tmp_path / "dish")
    for name in ("kind", "seed", "settings", "geometry", "now_us"):
        assert getattr(loaded, name) == getattr(culture, name)
    assert np.array_equal(run(loaded, [SPAN_US]), run(culture, [SPAN_US]))


def test_a_saved_culture_keeps_its_geometry_and_damage(tmp_path):
    strip = Geometry("strip", tuple((0.0, 100.0 * n) for n in range(12)), (3,), 700.0, "Pt")
    culture = Culture("mature", 0, strip, CultureSettings(cells=777))
    stimulate(culture, [[5]] * 100, 50, 100.0, 1000)
    culture.save(tmp_path / "dish")
    loaded = Culture.load(tmp_path / "dish")
    assert loaded.geometry == strip
    assert not loaded.dish.state.alive.all()
    assert np.array_equal(listen(loaded, 10)[0], listen(culture, 10)[0])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: content[: len(content) // 2], "cut short"),
        (lambda content: b"", "not a saved culture"),
        (lambda content: safetensors.numpy.save({"other": np.zeros(3)}), "not a saved culture"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        (lambda content: content.replace(rb"version\": 1", rb"version\": 9"), "version 9"),
    ],
)
def test_a_spoilt_file_is_refused_with_its_cause(spoil, message, tmp_path):
    path = tmp_path / "dish"
    Culture("empty", 0).save(path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        Culture.load(path)


def test_a_file_opens_whole_in_a_simulator_that_grows_differently(tmp_path, monkeypatch):
    culture = Culture("mature", 0)
    culture.save(tmp_path / "dish")
    monkeypatch.setattr("bioloop.culture.wiring.EXCITATORY_REACH_UM", 600.0)
    expected = culture.advance(SPAN_US)
    assert np.array_equal(Culture.load(tmp_path / "dish").advance(SPAN_US), expected)
    assert not np.array_equal(Culture("mature", 0).advance(SPAN_US), expected)


def test_a_missing_file_or_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="cannot read"):
        Culture.load(tmp_path / "absent")
    with pytest.raises(Fault, match="cannot save"):
        Culture("empty", 0).save(tmp_path / "absent" / "dish")
