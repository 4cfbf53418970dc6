import subprocess
import sys

import pytest
from support import bioloop_cli

import bioloop
from bioloop.overrides import apply
from bioloop.session.request import resolve

REFUSED = {
    "tick_hs=10": "unknown setting tick_hs; did you mean tick_hz",
    "learning_rate=0.1": "did you mean ppo.learning_rate",
    "limits.amplitude=1": "did you mean limits.amplitude_ua",
    "tick_hz=fast": 'tick_hz is "fast"; allowed: a number from 1 up to 2000',
    "tick_hz=true": "tick_hz is true",
    "tick_hz=nan": "tick_hz is NaN",
    "tick_hz": "is not KEY=VALUE",
    "ppo=3": "ppo is 3",
    "ppo.decoder_ablation_mode=off": "allowed: none, zero, random, shuffled",
    "limits.amplitude_ua=5": "limits.amplitude_ua is 5; allowed: above 0, up to 3",
    "limits.amplitude_ua=2": "max_amplitude_ua is 2.5; allowed: up to 2 .limits.amplitude_ua",
    "stimulation.max_amplitude_ua=3.5": "max_amplitude_ua is 3.5; allowed: .* up to 3",
    "stimulation.min_amplitude_ua=2.8": "min_amplitude_ua is 2.8; allowed: up to 2.5",
    "stimulation.phase_us=130": "phase_us is 130; .* multiples of 20",
    "stimulation.phase_us=400": "limits.dose_per_minute_nc, .* stimulation.phase_us = 400",
    "stimulation.blank_ms=13": "under half",
    "stimulation.encoding_electrodes=[4,9]": "encoding_electrodes holds 4; .* reserved",
    "stimulation.encoding_electrodes=[9,9]": "an electrode has one role",
    "stimulation.encoding_electrodes=[9,'a']": 'encoding_electrodes holds "a"',
    "limits.pulse_rate_hz=50": "feedback.hit_hz is 100; allowed: up to 50",
    "limits.dose_per_session_nc=100": "limits.dose_per_session_nc",
    "lead_ms=0.5": "lead_ms is 0.5; allowed",
    "minutes=91": "minutes is 91; allowed in real time: up to 90",
    "ppo.encoder_cnn_channels=64": "no effect while ppo.encoder_use_cnn is false",
    "ppo.decoder_mlp_hidden=64": "no effect",
    "ppo.decoder_bias_l2_coef=0.1": "no effect",
    "driver.gain=2": "unknown setting driver.gain",
    "array=sim:ancient": "mature",
    "array=mea": "unknown array",
}


@pytest.mark.parametrize("assignment", REFUSED)
def test_a_bad_setting_is_named_before_any_pulse(assignment, private_home):
    with pytest.raises(bioloop.InputError, match=REFUSED[assignment]):
        bioloop.run(settings=apply({}, [assignment]), frozen=True)
    assert not (private_home / "sessions").exists()


def test_learning_settings_are_refused_when_nothing_learns():
    with pytest.raises(bioloop.InputError, match="learning_rate has no effect with --frozen"):
        bioloop.run(settings={"ppo.learning_rate": 0.1}, frozen=True)


CLEAN = 'preset = "pong"\ntick_hz = 20 # µs matter\n\n[ppo]\nhidden_size = 64\n'


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        b'Format_Version = 1\nPreset = "Pong"\nTick-Hz = 20\nPPO.Hidden_Size = 64',
    ],
)
def test_a_file_as_people_save_it_means_the_same(saved, tmp_path):
    (tmp_path / "session.toml").write_bytes(saved)
    expected = resolve("pong", {"tick_hz": 20, "ppo.hidden_size": 64}).settings
    assert resolve(tmp_path / "session.toml", {}).settings == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"tick_hz = 10\ntick_hz = 20\n", "line 2"),
        (b"tick_hz = 10\nTICK_HZ = 20", "twice"),
        (b"minutes = 1,5", "line 1"),
        (b"a = " + b"[" * 5000, "not valid TOML"),
        (b"#" * (2 << 20), "larger than 1 MiB"),
        (b'preset = "chess"', "allowed: .*pong"),
        (b"", "holds no settings"),
        (b"format_version = 2\nminutes = 1", "upgrade bioloop"),
        (b'format_version = "one"\nminutes = 1', "allowed: 1"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_refused_with_the_cause(content, message, tmp_path):
    (tmp_path / "session.toml").write_bytes(content)
    with pytest.raises(bioloop.InputError, match=message):
        resolve(tmp_path / "session.toml", {})


def test_the_command_exits_with_2_and_one_line():
    finished = bioloop_cli("run", "pong", "--set", "tick_hz=0", "--json")
    assert (finished.returncode, finished.stdout) == (2, "")
    assert finished.stderr == "bioloop: tick_hz is 0; allowed: a number from 1 up to 2000\n"


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "bioloop", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "pydantic", "torch", "rich"}


@pytest.mark.parametrize(
    ("typed", "told"),
    [
        ("minutes = 1\narray = \u201csim:mature\u201d\n", r"u201csim:mature.*plain double quotes"),
        ("[doom]\nscenario = 'basic'\n", 'put preset = "doom" at its top'),
    ],
)
def test_a_slip_in_a_session_file_is_named_with_its_fix(typed, told, tmp_path):
    (tmp_path / "session.toml").write_text(typed, encoding="utf-8")
    with pytest.raises(bioloop.InputError, match=told):
        bioloop.run(tmp_path / "session.toml")
