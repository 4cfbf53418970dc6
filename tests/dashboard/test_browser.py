"""The page in real Chromium: an operator's session, its replay, and the agent's exhibit."""

import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from importlib.util import find_spec
from itertools import pairwise

import numpy as np
import psutil
import pytest
from page_support import ANY_PORT, PATIENCE_S, hear_until, result_of, serving
from sessions import UNTRAINED, as_options, column
from support import require

import bioloop
from bioloop.agent.match import PongMatch
from bioloop.dashboard.exhibit import STEP_TICKS, Exhibit
from bioloop.dashboard.link import Link
from bioloop.games.pong.agent import Agent, Senses

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
MARKUP = '<img src=x onerror="document.title=1"> & <b>bold</b>'
CULTURE = "<i>dish</i> 7"
DRAWN = """async () => {
  const { drawn } = await import("./network.js");
  const plain = (lists) => lists.map((list) => Array.from(list));
  const shown = (name) => plain(drawn.layers.map((it, n) => it[name].slice(0, drawn.counts[n])));
  const last = drawn.places.at(-2);
  return {
    values: plain(drawn.values), sources: shown("sources"), targets: shown("targets"),
    weights: shown("weights"), xs: Array.from(last.xs), ys: Array.from(last.ys),
  };
}"""


@pytest.fixture(scope="module")
def browser():
    require(CHROMIUM and find_spec("playwright"), "needs Chromium and playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


def expect(locator):
    from playwright import sync_api

    sync_api.expect.set_options(timeout=1000 * PATIENCE_S)
    return sync_api.expect(locator)


@contextmanager
def opened(browser, url):
    """On a tablet. A script's error, or a request to anywhere else, fails the test."""
    faults = []
    with browser.new_context(viewport={"width": 1024, "height": 768}, has_touch=True) as context:
        page = context.new_page()
        page.set_default_timeout(1000 * PATIENCE_S)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith((url, "data:")) or faults.append(sent))
        page.goto(url)
        yield page
    assert faults == []


def expect_left_paddle(page, pattern):
    expect(page.locator("#game")).to_have_attribute("data-paddles", re.compile(f"^{pattern} "))


def inked_share(page, canvas):
    return page.locator(canvas).evaluate(
        """(canvas) => {
          const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
          const blue = (_, at) => at % 4 == 2 && data[at] > 200 && data[at - 2] < 120;
          return (4 * data.filter(blue).length) / data.length;
        }"""
    )


def test_an_operator_watches_steers_and_stops_a_session_and_then_scrubs_it(browser):
    # A long lead, so that a loaded machine still delivers pulses.
    options = *as_options(UNTRAINED | {"lead_ms": 90}), "--frozen", "--seed=1", "--minutes=30"
    with (
        serving("run", "pong", "--array=sim:mature:1", "--culture", CULTURE, *options) as (
            run,
            url,
        ),
        opened(browser, url) as page,
    ):
        expect(page.locator("#action")).to_have_text(re.compile("up|down"))
        expect(page.locator("#mark")).to_have_text("SIMULATED")
        expect(page.locator("#culture")).to_have_text(CULTURE)
        expect(page.locator("#time")).to_have_text(re.compile(r"^2\d:[0-5][0-8]$"))
        expect(page.locator("#dose")).to_contain_text("/ 70,000 nC")
        expect(page.locator("#stages")).to_contain_text("response")
        assert inked_share(page, "#raster") > 0
        operate(page)
        freeze_and_thaw(page, run)
        page.click("#stop")
        expect(page.locator("#state")).to_have_text("Ended: stopped")
        summary = result_of(run)
    record = bioloop.load_session(summary["directory"])
    assert (run.returncode, record.stop_reason) == (1, "stopped")
    (stop_s,) = column(record.events_of("stop"), "time_s")
    assert column(record.pulses, "time_s").max() < stop_s + 0.2
    assert column(record.events_of("note"), "detail").tolist() == [MARKUP]
    assert column(record.events_of("physics"), "detail").tolist() == ['{"ball_px": 12.0}']
    assert {"0.0", "released"} < set(column(record.events_of("paddle"), "detail"))
    assert summary["paused_ticks"] > 0
    scrub(browser, record)


def operate(page):
    page.click("#take")
    page.keyboard.down("ArrowUp")
    expect_left_paddle(page, "0")
    page.keyboard.up("ArrowUp")
    box = page.locator("#game").bounding_box()
    page.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] - 2)
    expect_left_paddle(page, r"(19\d|18\d)(\.\d+)?")
    page.click("#take")
    page.click("summary")
    page.fill("#ball_px", "12")
    expect(page.locator("#log")).to_contain_text("Ball size set to 12")
    page.click("summary")
    page.fill("#strength", "0.5")
    expect(page.locator("#log")).to_contain_text("Strength set to 50%")
    page.click("#pause")
    expect(page.locator("#pause")).to_have_text("Resume")
    page.fill("#note", MARKUP)
    page.click("#save")
    expect(page.locator("#log .note span")).to_have_text(MARKUP)
    expect(page.locator("#note")).to_have_value("")
    assert page.locator("#log img, #log b, header i").count() == 0 and page.title() == "bioloop"
    page.click("#pause")
    expect(page.locator("#pause")).to_have_text("Pause")


def freeze_and_thaw(page, run):
    children = psutil.Process(run.pid).children()
    (server,) = [child for child in children if "bioloop.dashboard.process" in child.cmdline()]
    server.suspend()
    try:
        expect(page.locator("#state")).to_have_text("NO CONNECTION")
        expect(page.locator("#pause")).to_be_disabled()
    finally:
        server.resume()
    expect(page.locator("#pause")).to_be_enabled()


def scrub(browser, record):
    (noted_s,) = column(record.events_of("note"), "time_s")
    (changed_s,) = column(record.events_of("physics"), "time_s")
    with serving("replay", record.directory) as (replay, url), opened(browser, url) as page:
        expect(page.locator("#alarms")).to_contain_text("The replay matches the record")
        expect(page.locator("#mark")).to_have_text("REPLAY · SIMULATED")
        expect_left_paddle(page, "96")
        page.fill("#seek", f"{noted_s + 0.1:.6g}")
        expect(page.locator("#log .note span")).to_have_text(MARKUP)
        expect(page.locator("#time")).to_have_text(
            "{}:{:02}".format(*divmod(int(noted_s + 0.1001), 60))
        )
        page.fill("#seek", f"{changed_s - 0.1:.6g}")
        expect(page.locator("#log")).not_to_contain_text("Ball size")
        expect(page.locator("#log .note")).to_have_count(0)

        tick = int(np.flatnonzero(column(record.ticks, "status") == "ok")[-2])
        page.fill("#seek", f"{(tick + 1) / 10:.6g}")
        page.click("nav >> text=Network")
        chosen = ("up", "down")[record.ticks["action"][tick].as_py()]
        expect(page.locator("#outputs .chosen span")).to_have_text(chosen)
        *_, rates_hz, counts, _ = page.evaluate(DRAWN)["values"]
        assert rates_hz == record.ticks["frequency_hz"][tick + 1].as_py()
        assert counts == record.ticks["counts"][tick].as_py()
        replay.send_signal(signal.SIGINT)
        assert result_of(replay)["matches"] and replay.returncode == 0


def test_a_note_is_taken_in_a_rest_after_a_record_has_closed(browser):
    kept = []
    with bioloop.Page(ANY_PORT) as console, opened(browser, console.url) as page:
        console.end("completed", "")
        with console.resting(kept.append):
            page.fill("#note", MARKUP)
            page.click("#save")
            hear_until(console.link, lambda: console.link.orders)
            expect(page.locator("#note")).to_have_value(MARKUP)
            console.preparing("Resting", 0.5)
            expect(page.locator("#log .note span")).to_have_text(MARKUP)
            expect(page.locator("#note")).to_have_value("")
            expect(page.locator("#pause")).to_be_disabled()
        expect(page.locator("#save")).to_be_disabled()
        assert kept == [MARKUP] and not console.link.orders


@pytest.mark.parametrize("hidden", [(200,), (60, 40, 20)])
def test_the_network_view_shows_the_models_numbers(browser, hidden):
    random, sizes = np.random.default_rng(0), (96 * 80, *hidden, 2)
    weights = [random.normal(0, 0.2, shape).astype(np.float32) for shape in pairwise(sizes)]
    biases = [random.normal(0, 0.2, size).astype(np.float32) for size in sizes[1:]]
    agent = Agent(weights, biases, Senses(input="whole", frame_skip=10, shape=(96, 80)), {})
    match = PongMatch("person", agent, games=50, seed=1, step_ticks=STEP_TICKS)
    with ThreadPoolExecutor() as pool, closing(Link(ANY_PORT)) as link:
        playing = pool.submit(Exhibit(match, ["person", "agent"], link).play)
        with opened(browser, link.url) as page:
            expect(page.locator("#state")).to_have_text("Waiting")
            expect_left_paddle(page, "96")
            assert match.steps == 0
            page.keyboard.down("ArrowDown")
            expect_left_paddle(page, r"1[2-9]\d")
            page.click("#pause")
            expect(page.locator("#pause")).to_have_text("Resume")
            check_numbers(page, agent, match.table.seats[1].thought()["input"].ravel())
            page.click("nav >> text=Exhibit")
            expect(page.locator(":fullscreen")).to_have_count(1)
            page.click("#stop")
            result = playing.result(PATIENCE_S)
    assert [entry["kind"] for entry in result["log"]] == ["paddle", "pause"]


def check_numbers(page, agent, pixels):
    layers = [pixels.astype(float)]
    for weights, biases in zip(agent.weights, agent.biases, strict=True):
        sums = layers[-1] @ weights + biases
        layers.append(np.maximum(sums, 0))
    layers[-1] = np.exp(sums) / np.exp(sums).sum()
    page.fill("#weight-threshold", "0.7")
    drawn = page.evaluate(DRAWN)
    assert pixels.any()
    for shown, expected in zip(drawn["values"], layers, strict=True):
        assert shown == pytest.approx(expected, abs=1e-4)
    shares = [float(text[:-1]) / 100 for text in page.locator("#outputs output").all_inner_texts()]
    assert shares == pytest.approx(layers[-1], abs=1e-4)
    assert page.locator("#outputs span").all_inner_texts() == ["up", "down"]
    for layer, weights in enumerate(agent.weights):
        shown = drawn["weights"][layer]
        assert shown == weights[drawn["sources"][layer], drawn["targets"][layer]].tolist()
        assert len(shown) == (np.abs(weights) >= abs(shown[-1])).sum() < weights.size / 5
    unit = int(layers[-2].argmax())
    page.hover("#neurons", position={"x": drawn["xs"][unit], "y": drawn["ys"][unit]})
    reading = f"Layer {len(layers) - 2}, {unit}: {drawn['values'][-2][unit]:.4f}"
    expect(page.locator("#inspected")).to_have_text(reading)
