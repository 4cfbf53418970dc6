"""Who may reach the page, what they may ask, and that the loop never depends on it."""

import http.client
import json
import os
import signal
import socket
import time
from contextlib import closing
from urllib.parse import urlsplit

import gymnasium as gym
import psutil
import pytest
from page_support import (
    ANY_PORT,
    PATIENCE_S,
    ask,
    hear_until,
    open_socket,
    result_of,
    serving,
    watch_until,
)
from sessions import quick_run
from support import ROOT, bioloop_cli
from websockets.exceptions import ConnectionClosed, InvalidStatus

import bioloop
from bioloop.cli.page import page_address
from bioloop.dashboard import page as page_module
from bioloop.dashboard.link import Link
from bioloop.dashboard.page import Page
from bioloop.dashboard.viewer import MAX_UNANSWERED
from bioloop.session.observer import Observer


@pytest.fixture(scope="module")
def link():
    with closing(Link(":0")) as started:
        yield started


def fetch(url, path=None, **headers):
    address = urlsplit(url)
    with closing(http.client.HTTPConnection(address.netloc, timeout=PATIENCE_S)) as connection:
        connection.request("GET", path or address.path, headers=headers)
        return connection.getresponse()


def test_it_is_on_loopback_and_every_path_needs_the_token(link):
    token_path = urlsplit(link.url).path
    (listening,) = [c for c in psutil.Process(link.process_id).net_connections() if not c.raddr]
    assert listening.laddr.ip == "127.0.0.1" and len(token_path) > 20
    page = fetch(link.url)
    assert page.status == fetch(link.url, f"{token_path}main.js").status == 200
    assert "default-src 'self'" in page.headers["content-security-policy"]
    for path in ("/", "/main.js", f"{token_path[:-2]}/", f"/x{token_path}", "/%C3%A9/"):
        assert fetch(link.url, path).status == 403, path
    assert fetch(link.url, f"{token_path}../hub.py").status == 404
    with pytest.raises(InvalidStatus, match="403"):
        open_socket(link.url.replace(token_path, "/wrong/"))


@pytest.mark.parametrize("origin", ["http://elsewhere.example", "http://127.0.0.1:1", "null"])
def test_another_origin_is_refused_even_with_the_token(link, origin):
    assert fetch(link.url, Origin=origin).status == 403
    with pytest.raises(InvalidStatus, match="403"):
        open_socket(link.url, origin=origin)


@pytest.mark.parametrize(
    "text",
    [
        '{"kind": "strength", "detail": 1.01}',
        '{"kind": "strength", "detail": NaN}',
        '{"kind": "limits", "detail": {"amplitude_ua": 9}}',
        '{"kind": "physics", "detail": {"hit_reward": 5}}',
        '{"kind": "paddle", "detail": 7}',
        '{"kind": "note", "detail": " "}',
        '{"kind": "note", "detail": "a\\u0000b"}',
        '{"kind": "note", "detail": "\\ud800"}',
        json.dumps({"kind": "note", "detail": "x" * 2001}),
        "[" * 50_000,
        b"\xff",
    ],
    ids=lambda text: repr(text[:45]),
)
def test_what_the_page_never_asks_reaches_nobody(link, text):
    link.orders.clear()
    with open_socket(link.url) as viewer:
        viewer.send(text)
        with pytest.raises(ConnectionClosed, match="1008"):
            for _ in range(MAX_UNANSWERED + 1):
                viewer.recv(PATIENCE_S)
    with open_socket(link.url) as viewer:
        ask(viewer, "note", "25 °C")
        hear_until(link, lambda: link.orders)
    assert list(link.orders) == [("note", "25 °C")]


def test_a_viewer_who_leaves_gives_the_paddle_back(link):
    with open_socket(link.url) as viewer:
        ask(viewer, "paddle", 0.5)
        hear_until(link, lambda: ("paddle", "0.5") in link.orders)
    hear_until(link, lambda: ("paddle", "released") in link.orders)


def test_nothing_piles_up_for_a_stalled_viewer_and_it_resumes_at_the_present(link):
    with open_socket(link.url) as stalled, open_socket(link.url) as lively:
        for number in range(50):
            link.tell("topics", {"game": number}, wait=True)
            watch_until(lively, lambda state, number=number: state.get("game") == number)
        for _ in range(MAX_UNANSWERED):
            stalled.recv(PATIENCE_S)
        with pytest.raises(TimeoutError):
            stalled.recv(0.3)
        ask(stalled, "drawn")
        assert json.loads(stalled.recv(PATIENCE_S))["game"] == 49


def test_stop_does_not_wait_for_the_networks_to_load(link):
    def tracers():
        children = psutil.Process(link.process_id).children()
        return [child for child in children if "bioloop.dashboard.pathway" in child.cmdline()]

    def offer_a_frame():
        link.tell("frame", {"time_s": 0, "guest": None, "scene": {}, "action": 0})
        return tracers()

    with open_socket(link.url) as viewer:
        ask(viewer, "network", True)
        link.tell("record", os.fsencode(ROOT / "tests/samples/v1/home/days/first/03-play"))
        link.tell("actions", ["up", "down"])
        hear_until(link, offer_a_frame)
        (tracer,) = tracers()
        tracer.suspend()
        try:
            ask(viewer, "stop")
            hear_until(link, lambda: link.stop_wanted)
        finally:
            tracer.kill()
    assert not any("torch" in part.path for part in psutil.Process(link.process_id).memory_maps())


def test_a_busy_port_gives_way_to_another_and_a_bad_address_is_named():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        with closing(Link(f"127.0.0.1:{port}")) as link:
            assert urlsplit(link.url).port not in (port, None)
    for address in ("8765", "127.0.0.1:70000", "http://127.0.0.1:1"):
        with pytest.raises(bioloop.InputError, match="allowed: HOST"):
            Link(address)


def test_the_options_decide_whether_it_is_served():
    choices = [(None, True), (None, False), (True, False), (False, True)]
    assert [page_address(given, None, usual) for given, usual in choices] == ["", None, "", None]
    refused = bioloop_cli(
        "calibrate", "--array=sim:mature", "--no-dashboard", "--dashboard-address=:0"
    )
    assert refused.returncode == 2 and "no effect" in refused.stderr
    with pytest.raises(bioloop.InputError, match="needs the live page"):
        quick_run(settings={"pong.opponent": "person"})


def test_a_server_that_freezes_and_then_dies_changes_nothing_in_the_record(monkeypatch):
    monkeypatch.setattr(page_module, "FRAME_INTERVAL_S", 0)
    # Frames large enough to fill the channel.
    cnn = {"encoder_use_cnn": True, "encoder_cnn_channels": 2, "encoder_cnn_downsample": 2}
    settings, notices, backed_up = {"ppo": cnn}, [], []
    beside, watch = Observer(), Page.watch
    beside.notice = notices.append

    def sabotage(page, loop):
        if loop.pacer.tick == 10:
            os.kill(page.link.process_id, signal.SIGSTOP)
        if loop.pacer.tick == 450:
            backed_up.append(page.link.viewers and not page.link.ready_for_a_frame)
            os.kill(page.link.process_id, signal.SIGKILL)
            hear_until(page.link, lambda: not page.link.alive)
            time.sleep(0.1)
        watch(page, loop)

    monkeypatch.setattr(Page, "watch", sabotage)
    with Page(ANY_PORT, beside) as page, open_socket(page.url):
        hear_until(page.link, lambda: page.link.viewers)
        summary, record = quick_run(0.8, settings, observer=page)
    assert summary.completed and backed_up == [True]
    assert notices[-1] == "The live page's server has died. The session goes on."
    alone = quick_run(0.8, settings)[1]
    for table in ("ticks", "pulses", "spikes", "events"):
        assert getattr(record, table).equals(getattr(alone, table)), table


def test_one_page_attends_session_after_session_until_its_stop():
    class Undrawable(gym.Wrapper):
        render_mode = "ansi"

        def render(self):
            return object()

    options = {"session": "gym", "game": lambda: Undrawable(gym.make("CartPole-v1"))}
    notices, beside = [], Observer()
    beside.notice = notices.append
    with Page(ANY_PORT, beside) as page, open_socket(page.url) as viewer:
        ask(viewer, "strength", 0.5)
        hear_until(page.link, lambda: page.link.orders)
        summary, record = quick_run(0.05, observer=page, **options)
        assert summary.completed and "cannot show the game" in notices[-1]
        assert record.events_of("strength").select(["tick", "detail"]).to_pylist() == [
            {"tick": 0, "detail": "0.5"}
        ], "the order came before the calibration, which is a record of its own"
        ask(viewer, "stop")
        hear_until(page.link, lambda: page.link.stop_wanted)
        with pytest.raises(bioloop.Fault, match="stopped from the live page"):
            quick_run(observer=page)


def test_a_calibration_is_shown_and_can_be_stopped():
    with serving("calibrate", "--array=sim:mature:1") as (process, url), open_socket(url) as viewer:
        state = watch_until(viewer, lambda state: (state.get("view") or {}).get("spikes_per_s"))
        assert (state["setup"]["kind"], state["setup"]["simulated"]) == ("calibration", True)
        watch_until(viewer, lambda state: state["status"]["stage"], state)
        assert state["status"]["stage"][0] == "Listening"
        ask(viewer, "stop")
        assert result_of(process)["stop_reason"] == "stopped"
    assert process.returncode == 1
