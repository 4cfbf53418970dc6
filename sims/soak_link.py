"""A session in real time, across a faulty link to a device agent, with its page in Chromium."""

import json
import random
import shutil
import sys
import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager

import numpy as np
import psutil
import zmq
from audit import recorded_pulses
from link_support import Cable, Gremlin, agent_process
from page_support import serving
from playwright.sync_api import sync_playwright
from sessions import BRIEF, as_options
from soak_checks import by_fifths, growth_failures, limit_failures, megabytes, records_in, tree

import bioloop
from bioloop.rig.clock import RealClock

# The long lead is for a machine that also draws the page without a GPU.
SETTINGS = BRIEF | {"lead_ms": 40}
WINDOW = {"width": 480, "height": 360}
SAMPLES, SAMPLES_BETWEEN_OUTAGES = 300, 10
# Within the 5 s that a session is meant to outlast.
LONGEST_OUTAGE_S = 3


@contextmanager
def faulty_relay(agent_address, gremlins):
    """Yields the address for the host. Each direction passes one of the gremlins."""
    up, down = cables = Cable(RealClock()), Cable(RealClock())
    up.mangle, down.mangle = gremlins
    done, poller = threading.Event(), zmq.Poller()

    def relay():
        peer = b""
        while not done.is_set():
            due_us = min(cable.next_us() - cable.wall.now_us() for cable in cables)
            ready = dict(poller.poll(np.clip(due_us / 1000, 1, 100)))
            if host in ready:
                peer, frame = host.recv_multipart()
                up.put(frame)
            if agent in ready:
                down.put(agent.recv())
            while (frame := up.take()) is not None:
                if agent.poll(0, zmq.POLLOUT):
                    agent.send(frame)
            while (frame := down.take()) is not None:
                host.send_multipart([peer, frame])

    with zmq.Context() as context:
        context.linger = 0
        with context.socket(zmq.ROUTER) as host, context.socket(zmq.DEALER) as agent:
            port = host.bind_to_random_port("tcp://127.0.0.1")
            agent.connect(agent_address)
            for socket in (host, agent):
                poller.register(socket, zmq.POLLIN)
            thread = threading.Thread(target=relay)
            thread.start()
            try:
                yield f"tcp://127.0.0.1:{port}"
            finally:
                done.set()
                thread.join()


@contextmanager
def unplugged(gremlins):
    for gremlin in gremlins:
        gremlin.unplugged = True
    yield
    for gremlin in gremlins:
        gremlin.unplugged = False


@contextmanager
def frozen(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()


@contextmanager
def page_at(url, errors):
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page = browser.new_page(viewport=WINDOW)
        page.on("pageerror", lambda error: errors.append(f"the page raised {error}"))
        page.goto(url, timeout=0)
        yield page


def memory_by_role(host, agent):
    renderers = [one for one in tree(psutil.Process()) if "--type=renderer" in words_of(one)]
    found = {"loop": megabytes(host), "agent": megabytes(agent)}
    for child in tree(host)[1:]:
        if role := words_of(child).partition(" -m ")[2].partition(" ")[0]:
            found[role] = megabytes(child)
    return found | {"the page in Chromium": max(map(megabytes, renderers))}


def words_of(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""


def watch(page, host, agent, gremlins, options):
    """Takes samples until just before play ends, with an outage now and then."""
    draw, outages = random.Random(options.seed), Counter()
    samples_mb, frames, began_s = defaultdict(list), [], time.monotonic()
    ways = {
        "cable out": lambda: unplugged(gremlins),
        "host frozen": lambda: frozen(host),
        "agent frozen": lambda: frozen(agent),
    }
    interval_s = max(1, 60 * options.minutes / SAMPLES)
    while time.monotonic() - began_s < 60 * options.minutes - 2 * LONGEST_OUTAGE_S:
        if host.status() == psutil.STATUS_ZOMBIE:
            break
        for role, size_mb in memory_by_role(host, agent).items():
            samples_mb[role].append(size_mb)
        frames.append(int(page.get_attribute("#link", "data-frames", timeout=0)))
        if len(frames) % SAMPLES_BETWEEN_OUTAGES:
            time.sleep(interval_s)
            continue
        way = list(ways)[outages.total() % len(ways)]
        outages[way] += 1
        with ways[way]():
            time.sleep(draw.uniform(0.2, LONGEST_OUTAGE_S))
        print(f"Minute {(time.monotonic() - began_s) / 60:.1f}: {way}", file=sys.stderr)
    lasting = {role: sizes for role, sizes in samples_mb.items() if len(sizes) > len(frames) / 2}
    return {
        "outages": outages,
        "memory_mb_by_fifths": {role: by_fifths(sizes) for role, sizes in lasting.items()},
        "frames_by_fifths": [int(np.ptp(part)) for part in np.array_split(frames, 5)],
    }


def compare_logs(folder, agent_rows):
    """The agent's log is what the culture got. The host may only doubt a pulse, never miss one."""
    given = np.array([[*row.values()][1:7] for row in agent_rows])
    confirmed, doubted, failures = Counter(), Counter(), []
    for record in records_in(folder):
        pulses, sure = recorded_pulses(record), record.pulses["confirmed"].to_numpy()
        confirmed.update(map(tuple, pulses[sure].round(5)))
        doubted.update(map(tuple, pulses[~sure].round(5)))
    logged = Counter(map(tuple, given.round(5)))
    if never_given := (confirmed - logged).total():
        failures.append(f"the host confirms {never_given} pulses that the agent's log lacks")
    if unrecorded := (logged - confirmed - doubted).total():
        failures.append(f"the agent gave {unrecorded} pulses that the host's records lack")
    counts = {"agent": len(given), "host": confirmed.total(), "host_unconfirmed": doubted.total()}
    return counts, failures + limit_failures(record, given)


def soak(folder, options):
    gremlins, failures = [Gremlin(2 * options.seed + side, serial=False) for side in (0, 1)], []
    session = "run", "pong", f"--minutes={options.minutes}", f"--seed={options.seed}"
    with (
        agent_process("--array=sim:mature:1", "--listen=tcp://127.0.0.1:0") as agent,
        faulty_relay(agent.address, gremlins) as address,
        serving(*session, f"--array={address}", *as_options(SETTINGS)) as (host, url),
        page_at(url, failures) as page,
    ):
        for line in host.stderr:
            print(line, end="", file=sys.stderr)
            if line.startswith("Playing"):
                break
        else:
            return {"failures": ["the session never began to play"]}
        log = (folder / "host.log").open("w")
        reader = threading.Thread(target=shutil.copyfileobj, args=(host.stderr, log))
        reader.start()
        found = watch(page, *map(psutil.Process, (host.pid, agent.process.pid)), gremlins, options)
        page.screenshot(path=folder / "page.png", full_page=True, timeout=0)
        summary = json.loads(host.stdout.read())
        reader.join()
        log.close()
    pulses, disagreements = compare_logs(folder, agent.pulse_log())
    failures += disagreements + growth_failures(found["memory_mb_by_fifths"])
    failures += filter(None, [summary["stop_detail"], summary["learner_failure"]])
    if not all(found["frames_by_fifths"]):
        failures.append("the page stopped drawing")
    if difference := bioloop.replay(summary["directory"]).difference:
        failures.append(f"the replay differs at {difference}")
    keys = "play_minutes", "ticks", "lost_ticks", "late_ticks", "refused_ticks", "updates"
    found |= {"faults": Counter(gremlins[0].done) + Counter(gremlins[1].done), "pulses": pulses}
    return {key: summary[key] for key in (*keys, "hit_rate")} | found | {"failures": failures}
