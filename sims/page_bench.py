"""The live page's frame rate, and what its viewers cost a session. Takes under three minutes.

    python sims/page_bench.py [--seconds 50] [--out out/page_bench.json]

Needs Chromium on the PATH, and playwright. The culture is simulated.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

LAPTOP = {"width": 1440, "height": 900}
SESSION = "run", "pong", "--seed=0", "--set=tick_hz=100", "--set=pretrain.method=off"
WARM_UP_S, EXHIBIT_S = 3, 10


@contextmanager
def started(*arguments):
    command = [sys.executable, "-m", "bioloop", *arguments, "--json"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | {"BIOLOOP_HOME": home}
        with subprocess.Popen(command, text=True, env=environment, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()


def wait_for_line(process, start):
    return next(line for line in process.stderr if line.startswith(start))


def frames_per_s(page, seconds):
    """Pictures drawn from a new state of the game. Gliding between two does not count."""
    read = "() => ({...document.getElementById('link').dataset})"
    first = page.evaluate(read)
    time.sleep(seconds)
    last = page.evaluate(read)
    frames, ms = (float(last[key]) - float(first[key]) for key in ("frames", "atMs"))
    return round(1000 * frames / ms, 1)


def exhibit(browser):
    with started("agent", "play", "partial", "agent", "--seed=0", "--dashboard") as process:
        page = browser.new_page(viewport=LAPTOP)
        page.goto(wait_for_line(process, "Live page").split()[-1])
        page.wait_for_selector("#outputs output")
        time.sleep(WARM_UP_S)
        rate = frames_per_s(page, EXHIBIT_S)
        page.close()
    return rate


@contextmanager
def open_socket(url):
    address = f"ws{url.removeprefix('http')}socket"
    with connect(address, proxy=None, max_size=None, close_timeout=0) as socket:
        socket.send('{"kind": "network"}')
        yield socket


def keep_reading(socket):
    with suppress(ConnectionClosed):
        for _ in socket:
            socket.send('{"kind": "drawn"}')


def session(seconds, browser=None):
    """With a browser: it shows the console, a client takes the network view, and one stalls."""
    option = "--dashboard" if browser else "--no-dashboard"
    with started(*SESSION, f"--minutes={seconds / 60}", option) as process, ExitStack() as undo:
        watched = {"loop": psutil.Process(process.pid)}
        if browser:
            url = wait_for_line(process, "Live page").split()[-1]
            undo.enter_context(browser.new_page(viewport=LAPTOP)).goto(url)
            _stalled, lively = (undo.enter_context(open_socket(url)) for _ in range(2))
            threading.Thread(target=keep_reading, args=[lively], daemon=True).start()
            children = watched["loop"].children()
            watched["server"] = next(c for c in children if "dashboard" in c.cmdline()[-2])
        wait_for_line(process, "Playing")
        megabytes = {name: [] for name in watched}
        for _ in range(9):
            time.sleep(seconds / 10)
            for name, one in watched.items():
                # The server works out the network view in a child.
                together = [one, *one.children()] if name == "server" else [one]
                megabytes[name].append(round(sum(p.memory_info().rss for p in together) / 1e6, 1))
        summary = json.loads(process.communicate()[0])
    assert summary["stop_reason"] == "completed", summary["stop_detail"]
    figures = {key: summary[key] for key in ("ticks", "late_ticks")}
    return figures | {"output_us": summary["timing"]["output"], "megabytes": megabytes}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=50, help="of each session")
    parser.add_argument("--out", type=Path, default=Path("out/page_bench.json"))
    options = parser.parse_args()
    print("A session with no page", file=sys.stderr)
    alone = session(options.seconds)
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        print("A session with three viewers", file=sys.stderr)
        watched = session(options.seconds, browser)
        print("The 200-unit agent's network view", file=sys.stderr)
        rate = exhibit(browser)
    rise = 100 * (watched["late_ticks"] - alone["late_ticks"]) / alone["ticks"]
    found = {"frames_per_s": rate, "late_rise_percent": round(rise, 3)}
    found |= {"no_page": alone, "three_viewers": watched}
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.write_text(json.dumps(found, indent=1))
    print(json.dumps(found))


if __name__ == "__main__":
    main()
