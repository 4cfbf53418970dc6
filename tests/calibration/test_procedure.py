import numpy as np
import pytest
from scripted_dish import LINKS, ScriptedTissue, calibrated, new_record, scripted_array

from bioloop.arrays.in_process import InProcessDriver
from bioloop.calibration.choice import Channel
from bioloop.calibration.drift import check_drift
from bioloop.calibration.report import write_report
from bioloop.errors import Fault, InputError
from bioloop.record.dose import DoseLedger
from bioloop.record.session import load_session, microseconds, wiring_from
from bioloop.rig.driver import Capabilities
from bioloop.rig.geometry import Geometry
from bioloop.rig.limits import Limits
from bioloop.rig.signals import NO_SPIKES, Status
from bioloop.rig.stop import Stop
from bioloop.session.arrays import open_array

STRONG = (9, 12, 26, 42)


def strongest_pulses_ua(found):
    pulses = load_session(found.record).pulses.group_by("electrode")
    return dict(zip(*pulses.aggregate([("amplitude_ua", "max")]).to_pydict().values(), strict=True))


def test_it_finds_what_was_scripted(tmp_path):
    tissue = ScriptedTissue(dead=(19, 60), noisy=(33,), thresholds_ua={12: 1.8})
    found = calibrated(scripted_array(tissue), tmp_path, search_s=100)
    wiring, sites = found.require_wiring(), {site.electrode: site for site in found.sites}
    wiring.check(found.geometry)
    assert (wiring.encoding, wiring.feedback) == (STRONG, (38, 53))
    assert found.electrodes_that_are("dead") == [19, 60]
    assert found.electrodes_that_are("noisy") == [33]
    assert not {19, 60, 33} & set(wiring.readout)
    assert {site for site in sites if sites[site].responsive} == set(LINKS)
    for site in STRONG:
        target, chance, latency_us = LINKS[site]
        assert target in wiring.readout
        assert sites[site].targets[target] == pytest.approx(chance, abs=0.12)
        assert sites[site].latency_ms == pytest.approx(latency_us / 1000, abs=0.5)
    assert 2500 < wiring.blank_us < 3600
    assert 17_000 < wiring.count_until_us < 25_000
    assert wiring.min_amplitudes_ua[:2] == (1.0, 1.5)


def test_the_record_ends_with_independent_play_like_probes_on_the_grid(tmp_path):
    found = calibrated(scripted_array(), tmp_path, twin_probes_s=40)
    record, wiring = load_session(found.record), found.wiring
    assert wiring_from(record.manifest["wiring"]) == wiring
    assert set(record.pulses["purpose"].to_pylist()) == {"probe"}
    marks_us = microseconds(record.events_of("twin_probes_started", "twin_probes_ended"))
    start_us, end_us = marks_us + record.manifest["lead_us"]
    times_us, electrodes = microseconds(record.pulses), record.pulses["electrode"].to_numpy()
    assert end_us - start_us == 40e6 and times_us.max() < end_us
    times_us, electrodes = times_us[times_us >= start_us], electrodes[times_us >= start_us]
    assert set(electrodes) == set(wiring.encoding)
    assert not ((times_us - start_us) % wiring.slot_us).any()
    ticks = (times_us - start_us) // 100_000
    per_tick = np.array([np.bincount(ticks[electrodes == s], minlength=400) for s in STRONG])
    assert 0.3 < (per_tick == 4).mean() < 0.6
    assert np.abs(np.corrcoef(per_tick) - np.eye(4)).max() < 0.3


def test_a_site_counts_net_of_the_readout_that_it_would_blind():
    links = np.zeros((8, 8))
    links[0, 5], links[1, 0], links[2, 6], links[3, 7] = 0.8, 0.7, 0.7, 0.1
    channel = Channel(links, np.full(8, 0.02))
    assert channel.best_sites([0, 1, 2, 3], 2, avoided=()) == [0, 2]
    assert channel.feedback_sites([1, 2], [0, 3], 1) == [3]
    assert sorted(channel.best_sites([0, 1, 2, 3], 3, avoided=())) == [0, 2, 3]


def test_saturated_sites_and_burst_triggers_get_no_stronger_pulses(tmp_path):
    tissue = ScriptedTissue(links=LINKS | {9: (30, 1, 6000), 14: (58, 0.8, 6000)}, triggers=(14,))
    found = calibrated(scripted_array(tissue), tmp_path, search_s=100)
    assert [site.electrode for site in found.sites if site.sets_off_bursts] == [14]
    assert found.wiring.encoding == STRONG and 14 not in found.wiring.feedback
    strongest_ua = strongest_pulses_ua(found)
    assert strongest_ua[9] < 2.5 and strongest_ua[14] < 2.5 and strongest_ua[53] == 2.5


@pytest.mark.parametrize(("tail_us", "reach_um"), [(0, 0), (5000, 9999), (8000, 300)])
def test_the_blanking_follows_the_artifacts(tmp_path, tail_us, reach_um):
    links = {site: (target, 0.7, 15_000) for site, (target, *_) in LINKS.items()}
    tissue = ScriptedTissue(links=links, tail_us=tail_us, reach_um=reach_um)
    wiring = calibrated(scripted_array(tissue), tmp_path).require_wiring()
    wiring.check(tissue.geometry)
    assert tail_us < wiring.blank_us <= 1.1 * tail_us + 2000


def test_an_electrode_that_rings_past_the_blanking_is_not_read(tmp_path):
    found = calibrated(scripted_array(ScriptedTissue(ringing_us={35: 9000})), tmp_path, search_s=80)
    assert found.electrodes_that_are("ringing") == [35]
    assert 35 not in found.wiring.readout and found.wiring.encoding == STRONG


def test_ringing_does_not_pass_for_a_response(tmp_path):
    found = calibrated(scripted_array(ScriptedTissue(links={}, ringing_us={35: 9000})), tmp_path)
    assert found.wiring is None and "does not respond" in found.reasons[0]


@pytest.mark.parametrize(("kind", "scale"), [("unresponsive", 2.5), ("empty", 3)])
def test_a_forced_control_is_blanked_to_the_end_of_its_artifacts(tmp_path, kind, scale):
    array = open_array(f"sim:{kind}:1", fast=True, options={"artifact_tail_scale": scale})
    found = calibrated(array, tmp_path, force=True, encoding_sites=10)
    wiring = found.require_wiring()
    wiring.check(found.geometry)
    assert not found.usable and len(wiring.encoding) == 10
    assert wiring.blank_us >= array.driver.tissue.artifact_tail_us


@pytest.mark.parametrize("scale", [7, 20])
def test_artifacts_that_fill_the_slot_are_refused_even_by_force(tmp_path, scale):
    array = open_array("sim:unresponsive:1", fast=True, options={"artifact_tail_scale": scale})
    found = calibrated(array, tmp_path, force=True)
    with pytest.raises(InputError, match=r"artifacts last .*max_frequency_hz"):
        found.require_wiring()


def test_a_silent_dish_is_refused_without_a_pulse(tmp_path):
    found = calibrated(scripted_array(ScriptedTissue(rate_hz=0, noisy=(33,))), tmp_path)
    with pytest.raises(InputError, match="no cells can be heard"):
        found.require_wiring()
    assert load_session(found.record).pulses.num_rows == 0


def test_one_seed_gives_one_calibration_and_it_matches_the_simulator(tmp_path):
    arrays = [open_array("sim:mature:1", fast=True) for _ in range(2)]
    first, second = (calibrated(array, tmp_path, search_s=100) for array in arrays)
    assert first.usable and first.digest == second.digest
    truth = arrays[0].driver.tissue
    assert tuple(first.electrodes_that_are("dead")) == truth.dead_electrodes
    assert tuple(first.electrodes_that_are("noisy")) == truth.noisy_electrodes


@pytest.mark.parametrize(
    ("limits", "step_ua", "levels_ua"),
    [
        (Limits(), 1.0, {1.0, 2.0}),
        (Limits(amplitude_ua=1.7), 0.4, {1.2, 1.6}),
        (Limits(dose_per_minute_nc=440), 0.5, {1.0, 1.5}),
    ],
)
def test_pulses_keep_to_coarse_steps_and_lowered_limits(tmp_path, limits, step_ua, levels_ua):
    array = scripted_array(limits=limits, capabilities=Capabilities(current_step_ua=step_ua))
    found = calibrated(array, tmp_path)
    record = load_session(found.record)
    assert found.wiring.encoding == STRONG and not record.events_of("refused").num_rows
    assert set(record.pulses["amplitude_ua"].to_numpy().round(6)) == levels_ua


@pytest.mark.parametrize(
    ("limits", "settings", "message"),
    [
        (Limits(amplitude_ua=0.5), {}, "limits.amplitude_ua allows"),
        (Limits(pulse_rate_hz=20), {}, "limits.pulse_rate_hz"),
        (Limits(dose_per_session_nc=100), {}, "that limits.dose_per_session_nc, over .* allows"),
        (Limits(phase_us=100), {}, "calibration.phase_us"),
        (Limits(session_minutes=1), {}, "limits.session_minutes"),
        (Limits(), {"phase_us": 1000}, "that limits.dose_per_minute_nc, at .* allows"),
    ],
)
def test_impossible_settings_are_refused_before_anything_is_recorded(
    tmp_path, limits, settings, message
):
    with pytest.raises(InputError, match=message):
        calibrated(scripted_array(limits=limits), tmp_path, **settings)
    assert not list(tmp_path.glob("*/*"))


def grid(columns, rows, pitch_um):
    places = [(pitch_um * x, pitch_um * y) for x in range(columns) for y in range(rows)]
    return Geometry("test", tuple(places), (), 707.0, "TiN")


def test_a_tiny_array_keeps_electrodes_to_read(tmp_path):
    links = {site: (site + 3, 0.7, 8000) for site in range(3)}
    tissue = ScriptedTissue(grid(3, 2, 200), links)
    wiring = calibrated(scripted_array(tissue), tmp_path, max_frequency_hz=30).require_wiring()
    wiring.check(tissue.geometry)
    assert wiring.readout == (3, 4, 5)


def test_a_large_array_is_sampled_in_the_same_minutes(tmp_path):
    links = {site: ((site + 333) % 1024, 0.7, 8000) for site in range(0, 1024, 2)}
    tissue = ScriptedTissue(grid(32, 32, 50), links, reach_um=80)
    found = calibrated(scripted_array(tissue), tmp_path)
    assert write_report(found).read_text().count("<circle") > 1024
    assert found.minutes < 1.2 and len(found.wiring.readout) == 64
    assert all(links[site][0] in found.wiring.readout for site in found.wiring.encoding)


class Unreliable(InProcessDriver):
    """Loses one reply in eight, and drops the pulses of one command in eleven."""

    def send(self, command):
        self.late = command.sequence % 11 == 5
        super().send(command._replace(pulses=()) if self.late else command)

    def receive(self, interrupted):
        reply = super().receive(interrupted)
        if reply.sequence % 8 == 3:
            lost = {"spikes": NO_SPIKES, "pulses": (), "unconfirmed": reply.pulses}
            return reply._replace(status=Status.LOST, **lost)
        return reply._replace(status=Status.LATE) if self.late else reply


def test_lost_and_late_ticks_are_neither_silence_nor_failed_pulses(tmp_path):
    tissue = ScriptedTissue(rate_hz=2, bursts_hz=0)
    found = calibrated(scripted_array(tissue, driver=Unreliable), tmp_path, search_s=100)
    assert found.wiring.encoding == STRONG
    assert np.take(found.baseline.rates_hz, tissue.cells).mean() == pytest.approx(2, rel=0.07)
    chances = [s.targets[LINKS[s.electrode][0]] for s in found.sites if s.electrode in STRONG]
    assert np.mean(chances) == pytest.approx(0.67, abs=0.06)


@pytest.mark.parametrize("reason", ["runaway", "fault"])
def test_trouble_midway_stops_the_pulses_and_keeps_the_data(tmp_path, reason):
    tissue = ScriptedTissue()

    def spoil(_stage, done_s, _total_s):
        if done_s > 20 and reason == "fault":
            raise Fault("unplugged")
        tissue.rate_hz = 100 if done_s > 20 else 0.5

    found = calibrated(scripted_array(tissue), tmp_path, progress=spoil)
    with pytest.raises(Stop, match="the data is kept"):
        found.require_wiring()
    record = load_session(found.record)
    assert record.stop_reason == found.stop_reason == reason and not found.usable
    assert 19 < record.pulses["time_s"].to_numpy().max() < 28


def test_the_drift_check_names_what_changed_and_nothing_else(tmp_path):
    tissue = ScriptedTissue()
    array = scripted_array(tissue)
    found = calibrated(array, tmp_path, twin_probes_s=40)

    def check():
        return check_drift(array, DoseLedger(None), new_record(tmp_path), found)

    same = check()
    assert same.passed and len(same.sites) == 4 and same.minutes < 0.52
    tissue.links[12] = (45, 0.35, 9000)
    halved = check()
    assert halved.changed == (12,) and not halved.passed and not halved.artifacts_outlast_blank
    tissue.links, tissue.tail_us = dict(LINKS), 5000
    leaking = check()
    assert leaking.artifacts_outlast_blank and not leaking.passed
    with pytest.raises(InputError, match="calibrate again"):
        check_drift(scripted_array(limits=Limits(amplitude_ua=1.1)), None, tmp_path, found)
