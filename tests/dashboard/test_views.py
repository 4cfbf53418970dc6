"""What the page is sent, beside the record and the networks that it is made from."""

import base64
import io
import json
from dataclasses import asdict
from importlib.util import find_spec

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from sessions import column, quick_run
from support import require

import bioloop
from bioloop.dashboard.activity import RASTER_COLUMNS
from bioloop.dashboard.chance import played_at_random
from bioloop.dashboard.film import Film
from bioloop.dashboard.frames import action_names, frame_of
from bioloop.dashboard.history import History
from bioloop.dashboard.packing import drawable
from bioloop.dashboard.pathway import Pathway
from bioloop.games.doom.env import DoomEnv
from bioloop.games.doom.settings import DoomSettings
from bioloop.games.gym_games import gym_game
from bioloop.games.gym_settings import GymSettings
from bioloop.games.match import Match
from bioloop.record.follow import Follower
from bioloop.record.tables import SCHEMAS
from bioloop.rig.geometry import Geometry
from bioloop.session.observer import Observer
from bioloop.storage import using_home

DEEP = {"ppo.encoder_use_cnn": True, "ppo.encoder_cnn_channels": 2, "ppo.decoder_use_mlp": True}


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    """Two simulated days."""
    with using_home(tmp_path_factory.mktemp("home")):
        return quick_run(3.5, DEEP | {"limits.daily_minutes": 2})[1]


def unpacked(text, kind="<f4"):
    return np.frombuffer(base64.b64decode(text), kind)


def whole(record):
    history = History(record.manifest)
    history.add({name: getattr(record, name) for name in SCHEMAS})
    return history


def test_a_record_read_while_it_grows_is_read_whole_and_once(record, tmp_path):
    follower, stored = Follower(tmp_path), (record.directory / "spikes.arrow").read_bytes()
    parts = [follower.news()["spikes"]]
    for size in (0, 3, 200, *range(1001, len(stored), len(stored) // 23), len(stored)):
        (tmp_path / "spikes.arrow").write_bytes(stored[:size])
        parts.append(follower.news()["spikes"])
    assert pa.concat_tables(parts).equals(record.spikes)


def test_the_view_gives_the_records_own_figures_although_it_forgets_the_past(record):
    live, complete = History(record.manifest), whole(record)
    for start_s in [s for span in record.recorded_spans_s for s in np.arange(*span, 7.01)]:
        tables = {name: getattr(record, name) for name in SCHEMAS}
        for name in tables.keys() - {"timing"}:
            times_s = tables[name]["time_s"].to_numpy()
            tables[name] = tables[name].filter((times_s >= start_s) & (times_s < start_s + 7.01))
        live.add(tables)
        live.forget_the_past()
    view, summary = live.view(live.end_s), record.manifest["summary"]
    dose = {row["name"]: row["used"] for row in view.pop("dose")}
    again = complete.view(complete.end_s)
    assert dose == pytest.approx({row["name"]: row["used"] for row in again.pop("dose")})
    assert view == again
    assert live._spikes.until(live.end_s)["time_s"].min() > live.end_s - 12
    assert sum(view["ticks"].values()) == summary["ticks"] == 2100
    assert view["played_s"] == pytest.approx(210)
    assert view["score"]["mean"] == pytest.approx(summary["hit_rate"])
    assert dose["Session"] == pytest.approx(summary["max_dose_nc"], abs=1)
    assert dose["Last 24 h"] == pytest.approx(record.manifest["minutes_used_today"], abs=0.05)
    second_day = complete.journal.time_s(200)
    assert second_day == pytest.approx(column(record.ticks, "time_s")[2000]) and second_day > 86_400


def test_a_thousand_electrodes_fit_and_trouble_raises_alarms(record):
    positions_um = tuple((17.5 * (n % 32), 17.5 * (n // 32)) for n in range(1024))
    wiring = {"encoding": range(40), "feedback": range(40, 60), "readout": range(60, 1024)}
    manifest = json.loads(json.dumps(record.manifest))
    manifest["array"]["geometry"] = asdict(Geometry("dense", positions_um))
    manifest["wiring"] |= {role: list(electrodes) for role, electrodes in wiring.items()}
    manifest |= {"baseline": {"rates_hz": [1] * 1024}, "dose_before_nc": {"3": 69_000}}
    history, tables = History(manifest), {n: s.empty_table() for n, s in SCHEMAS.items()}
    times_s = np.repeat(np.arange(0.01, 12, 0.02), 1024)
    tables["spikes"] = pa.table({"time_s": times_s, "electrode": np.arange(len(times_s)) % 1024})
    tables["ticks"] = pa.table({"time_s": [10.0, 11.0], "status": ["lost", "refused"]})
    history.add(tables)
    view, rows = (
        history.view(11.995),
        [b["rows"] for b in history.activity.layout()["raster"]["bands"]],
    )
    cells = unpacked(view["raster"]["spikes"], "<u2")
    assert cells.tolist() == list(range(sum(rows[:2]) * RASTER_COLUMNS, sum(rows) * RASTER_COLUMNS))
    assert view["rates_hz"]["spikes"] == [0] * 60 + [50] * 964
    for alarm, words in zip(view["alarms"], ("no reply", "refused", "50 Hz", "99%"), strict=True):
        assert words in alarm
    assert "No spikes in the last 10 s" in history.view(30)["alarms"]


def test_the_pathway_leads_to_the_numbers_that_the_loop_played_with(record):
    observer, film, seen = Observer(), Film(), {}

    def keep(loop):
        if loop.pacer.tick == 40:
            film.add(frame_of(loop))
            seen.update(actions=action_names(loop), heads=loop.player.runtime.encoder.output.copy())

    observer.replaying = keep
    assert bioloop.replay(record.directory, observer).matches
    assert film.at(3.9) is None and film.at(60) is None
    diagram, lit = Pathway(record.directory, record.manifest, seen["actions"]).describe(film.at(4))
    values = {
        c["title"]: unpacked(v) for c, v in zip(diagram["columns"], lit["columns"], strict=True)
    }
    assert [len(found) for found in values.values()] == [c["size"] for c in diagram["columns"]]
    assert list(values) == [
        "Frame", "Features", "Encoder 1", "Encoder 2", "Electrodes", "Spikes", "Decoder 1",
        "Decoder 2", "Action",
    ]  # fmt: skip
    weights = load_file(record.directory / "weights" / "000000.safetensors")
    last = weights["encoder.trunk.4.weight"] @ torch.tensor(values["Encoder 2"])
    heads = torch.nn.functional.softplus(last + weights["encoder.trunk.4.bias"]) + 1
    assert heads.numpy() == pytest.approx(seen["heads"], abs=1e-4)
    readout = weights["decoder.readout.weight"]
    logits = readout @ torch.tensor(values["Decoder 2"]) + weights.get("decoder.readout.bias", 0)
    assert values["Action"] == pytest.approx(logits.softmax(0).numpy(), abs=1e-5)
    assert values["Electrodes"].tolist() == record.ticks["frequency_hz"][40].as_py()
    lines = diagram["lines"][-1]
    ends = unpacked(lines["targets"], "<u4"), unpacked(lines["sources"], "<u4")
    assert np.array_equal(unpacked(lines["weights"]), readout.numpy()[ends])


def test_chance_is_played_out_under_the_physics_in_force(record):
    settings = json.loads(json.dumps(record.manifest["settings"]))
    settings["ppo"]["encoder_use_cnn"] = False
    assert played_at_random(settings, 100_000)["balls"] == pytest.approx(0.17, abs=0.04)
    settings["pong"]["paddle_px"] = 80
    assert played_at_random(settings, 100_000)["balls"] > 0.35


def picture_of(match):
    return np.array(Image.open(io.BytesIO(base64.b64decode(drawable(match.scene())["png"]))))


def test_other_games_show_their_picture_text_or_numbers():
    def match_of(name, **options):
        return Match(gym_game(GymSettings(id=name, options=options), 2).make_env(0), 0)

    pole = match_of("CartPole-v1")
    assert pole.scene() == {"kind": "numbers", "numbers": pole.observation.tolist()}
    assert "HFFG" in match_of("FrozenLake-v1", render_mode="ansi").scene()["text"]
    require(find_spec("ale_py") and find_spec("vizdoom"), "needs the atari and doom extras")
    atari = match_of("ALE/Pong-v5")
    assert np.array_equal(picture_of(atari), atari.env.unwrapped.ale.getScreenRGB())
    with DoomEnv(DoomSettings(), downsample=1) as env:
        doom = Match(env, 0)
        assert doom.scene() == {}
        doom.step(1)
        assert np.allclose(picture_of(doom).ravel() / 255, doom.observation[-320 * 240 :])
