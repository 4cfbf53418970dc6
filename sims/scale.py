"""CPU time, peak memory and longest silence of every command and public call, at three sizes.

    python sims/scale.py [--only report export] [--sizes small] [--ways command] [--out out/scale]

Each is a new process, start-up included. Inputs and results are kept in --out, so a later call
repeats only what it names. Exits with 1 if one fails, outgrows its job or is silent for too long.
"""

import argparse
import json
import os
import pty
import select
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from scale_cases import CASES, SIZES
from scale_inputs import Inputs

WAYS = ("command", "call")
LONGEST_SILENCE_S = 2
# Large is ten times usual. The rest is room for sorting, for caches and for noise.
MOST_GROWTH = 13


def use_of(process):
    """CPU seconds and MB of a process and all below it."""
    cpu_s = size_mb = 0
    with suppress(psutil.Error):
        for one in (process, *process.children(recursive=True)):
            cpu_s += sum(one.cpu_times()[:4])
            # Until a new child has started its own program, it shows its parent's memory.
            if one is process or one.cmdline() != psutil.Process(one.ppid()).cmdline():
                size_mb += one.memory_info().rss / 1e6
    return cpu_s, size_mb


def measure(arguments, ready=None, environment=None):
    """On a terminal. Silence is in CPU seconds, so that a busy machine does not lengthen it."""
    ours, theirs = pty.openpty()
    child = subprocess.Popen(
        arguments, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs, env=environment
    )
    os.close(theirs)
    watched, said = psutil.Process(child.pid), b""
    spoke_at_s = silence_s = peak_mb = 0
    while True:
        spoke = select.select([ours], [], [], 0.2)[0]
        cpu_s, size_mb = use_of(watched)
        silence_s, peak_mb = max(silence_s, cpu_s - spoke_at_s), max(peak_mb, size_mb)
        if spoke:
            try:
                said = said[-2000:] + os.read(ours, 1 << 16)
            except OSError:
                break
            spoke_at_s = max(spoke_at_s, cpu_s)
            if ready and ready.encode() in said:
                child.terminate()
                ready, said = None, b""
    os.close(ours)
    _, status, usage = os.wait4(child.pid, 0)
    return {
        "cpu_s": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_mb": round(max(peak_mb, usage.ru_maxrss / 1000)),
        "silence_s": round(silence_s, 1),
        "error": said.decode(errors="replace")[-600:] if status else None,
    }


def timed(case, way, size, folder):
    """Whatever the case writes goes to `new`, which is emptied before each."""
    shutil.rmtree(folder / "new", ignore_errors=True)
    (folder / "new").mkdir()
    os.chdir(folder / "new")
    os.environ["BIOLOOP_HOME"] = str(folder / "new")
    inputs = Inputs(folder / size, SIZES[size])
    text = getattr(case, way).format_map(inputs)
    if way == "command":
        arguments = [sys.executable, "-m", "bioloop", *shlex.split(text)]
        cache = {"NUMBA_CACHE_DIR": str(folder / "new" / "compiled")} if case.compiles else {}
        found = measure(arguments, case.ready, os.environ | cache)
    else:
        found = measure([sys.executable, "-c", f"import bioloop\n{text}"])
    if case.makes and not found["error"]:
        inputs.keep(folder / "new" / "made", case.makes)
    return found


def failures_in(results):
    for name, by_size in results.items():
        for size, found in by_size.items():
            if found["error"]:
                yield f"{name} failed at size {size}: {found['error']}"
            if name.endswith("command") and found["silence_s"] > LONGEST_SILENCE_S:
                yield f"{name} was silent for {found['silence_s']} s at size {size}"
        for figure in ("cpu_s", "peak_mb") if {"usual", "large"} <= by_size.keys() else ():
            if by_size["large"][figure] > MOST_GROWTH * by_size["usual"][figure]:
                yield f"{name} outgrows its job in {figure}"


def table(results):
    yield f"| | {' | '.join(SIZES)} | Longest silence |\n|---|---|---|---|---|"
    for name, by_size in results.items():
        cells = [
            "{cpu_s} s, {peak_mb} MB".format(**by_size[size]) if size in by_size else ""
            for size in SIZES
        ]
        silence_s = max(found["silence_s"] for found in by_size.values())
        yield f"| {name} | {' | '.join(cells)} | {f'{silence_s} s' * name.endswith('command')} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--out", type=Path, default=Path("out/scale"))
    options = parser.parse_args()
    os.environ |= {"OMP_NUM_THREADS": "1", "TERM": "xterm"}
    folder = options.out.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    stored = folder / "results.json"
    results = json.loads(stored.read_text()) if stored.exists() else {}
    for size in options.sizes:
        for name in options.only:
            for way in options.ways:
                text = getattr(case := CASES[name], way)
                if text and (size == "small" or "{" in text):
                    found = timed(case, way, size, folder)
                    results.setdefault(f"{name}, {way}", {})[size] = found
                    stored.write_text(json.dumps(results, indent=1))
                    print(name, way, size, found, file=sys.stderr)
    print("\n".join(table(results)))
    sys.exit("\n".join(failures_in(results)) or 0)


if __name__ == "__main__":
    main()
