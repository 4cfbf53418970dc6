"""Runs the agent: what `bioloop serve` and `python -m bioloop.device` both do."""

import gc
import json
import os
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

from bioloop import overrides
from bioloop.arrays.registry import DriverRequest, open_driver
from bioloop.device.agent import Agent
from bioloop.device.dose_files import Span, is_live, named_ledger, spans_at_home, unnamed_ledger
from bioloop.device.guarded import GuardedArray
from bioloop.device.usage import say
from bioloop.errors import InputError
from bioloop.protocol.link import Link
from bioloop.protocol.zeromq import DeviceLink, Endpoint, keys_for
from bioloop.rig.clock import Interrupted
from bioloop.rig.driver import ArrayInfo
from bioloop.rig.limits import Limits
from bioloop.running import Stoppable, StopRequest
from bioloop.storage import home

T = TypeVar("T")


@dataclass(frozen=True)
class ServeOptions:
    array: str
    listen: str
    fast: bool = False
    settings: Sequence[str] = ()
    """As typed after `--set`."""
    keys: Path | None = None
    baud: int | None = None
    culture: str | None = None
    out: Path | None = None
    yes: bool = False


def group_settings(settings: Sequence[str], groups: Sequence[str]) -> dict[str, dict[str, object]]:
    """Sort each GROUP.KEY=VALUE into its group."""
    grouped = overrides.apply({group: {} for group in groups}, settings)
    for name, values in grouped.items():
        if name not in groups or not isinstance(values, dict):
            forms = " or ".join(f"{group}.KEY=VALUE" for group in groups)
            raise InputError(f"--set {name} is not a setting of this command; use {forms}")
    return grouped


def _build(kind: type[T], group: str, values: dict[str, Any]) -> T:
    """Build a dataclass, checking the fields that are numbers. It checks any others itself."""
    types = {field.name: field.type for field in fields(kind)}  # type: ignore[arg-type]
    for key, value in values.items():
        if key not in types:
            raise InputError(f"unknown setting {group}.{key}; allowed: {', '.join(types)}")
        whole = types[key] is int
        if types[key] in (int, float) and type(value) not in ((int,) if whole else (int, float)):
            wanted = "a whole number" if whole else "a number"
            raise InputError(f"{group}.{key} is {value!r}; allowed: {wanted}")
    return kind(**values)


def _open_link(options: ServeOptions, scheme: str) -> Link:
    if scheme == "tcp":
        endpoint = Endpoint.parse(options.listen)
        return DeviceLink(endpoint, keys_for(endpoint, "agent", options.keys))
    from bioloop.protocol.serial_line import DEFAULT_BAUD, open_pty, open_serial

    baud = DEFAULT_BAUD if options.baud is None else options.baud
    return open_pty(baud) if scheme == "pty" else open_serial(options.listen, baud)


def _ledgers(info: ArrayInfo, culture: str | None) -> tuple[Path | None, list[Span]]:
    """The agent's own, and what the others under this BIOLOOP_HOME hold."""
    if info.virtual_time or (info.simulated and culture is None):
        return None, []
    if info.simulated and culture is not None and is_live(culture):
        raise InputError(
            f"culture {culture!r} is live, but array {info.name} is simulated, and would use up "
            "its minutes; use another culture id"
        )
    own = unnamed_ledger(info.name) if culture is None else named_ledger(culture)
    return own, spans_at_home(culture, info.name)


def _open_array(
    options: ServeOptions, driver_options: dict[str, object], limits: Limits
) -> GuardedArray:
    if options.out and options.out.exists() and not options.out.is_dir():
        raise InputError(f"--out {options.out} is not a folder")
    started = time.strftime("%Y%m%d-%H%M%S")
    folder = (options.out or home() / "agent") / f"{started}-{os.getpid()}"
    driver = open_driver(DriverRequest(options.array, options.fast, driver_options))
    try:
        return GuardedArray(driver, limits, folder, *_ledgers(driver.info, options.culture))
    except BaseException:
        driver.close()
        raise


def serve(
    options: ServeOptions, waiting: Callable[[], AbstractContextManager[object]] = nullcontext
) -> dict[str, object]:
    """Serve until SIGINT, SIGTERM or SIGHUP, and return a summary.

    `waiting` is entered while the array opens, which can take many seconds.
    """
    scheme = options.listen.partition(":")[0].strip().lower()
    if scheme not in ("tcp", "serial", "pty", "udp"):
        raise InputError(
            f"--listen {options.listen!r}: use tcp://HOST:PORT, serial:PORT, pty, or "
            "udp://127.0.0.1:PORT for doom-neuron's trainer"
        )
    if options.keys and scheme != "tcp":
        raise InputError("--keys has no effect without --listen tcp://HOST:PORT")
    if options.baud is not None and scheme not in ("serial", "pty"):
        raise InputError("--baud has no effect without --listen serial:PORT or pty")
    groups = ["driver", "limits", *(["bridge"] if scheme == "udp" else [])]
    settings = group_settings(options.settings, groups)
    limits = _build(Limits, "limits", settings["limits"])
    with StopRequest() as stop, Stoppable(), ExitStack() as stack:
        # The link comes first, so that a wrong address never touches the device.
        link = (
            None if scheme == "udp" else stack.enter_context(closing(_open_link(options, scheme)))
        )
        say("Opening the array")
        with waiting():
            array = stack.enter_context(_open_array(options, settings["driver"], limits))
        _announce(array)
        gc.freeze()
        summary: dict[str, object] = {"array": array.info.name, "pulse_log": str(array.log_path)}
        if link is None:
            return summary | _serve_bridge(array, options, settings["bridge"], stop.requested)
        agent = Agent(array, link)
        say(f"Listening on {link.address}")
        agent.run(stop.requested)
        return summary | {"address": link.address, **agent.tally}


def _serve_bridge(
    array: GuardedArray, options: ServeOptions, given: dict[str, object], interrupted: Interrupted
) -> dict[str, object]:
    from bioloop.device.doom_bridge import BridgeSettings, serve_doom_bridge

    info = array.info
    if not (info.simulated or (options.culture and options.yes)):
        raise InputError(
            f"array {info.name} is live, and doom-neuron's trainer asks nobody before it "
            "stimulates; give --culture ID and --yes"
        )
    if info.capabilities.most_sites:
        raise InputError(
            f"array {info.name} stimulates {info.capabilities.most_sites} electrodes, too few for "
            "doom-neuron's trainer; use `bioloop run doom`"
        )
    settings = _build(BridgeSettings, "bridge", given)
    return asdict(serve_doom_bridge(array, options.listen, interrupted, settings))


def _announce(array: GuardedArray) -> None:
    info, now_us = array.info, array.now_us()
    kind = "simulated" if info.simulated else "LIVE"
    say(f"Array {info.name}: {kind}, {'virtual' if info.virtual_time else 'real'} time")
    say(f"Pulse log: {array.log_path}")
    if used := array.ledger.minutes_used(now_us):
        say(f"Stimulated for {used:.1f} of {array.limits.daily_minutes:g} minutes in 24 hours")
    if (wait_s := (array.ledger.held_until_us - now_us) / 1e6) > 0:
        say(f"Restarted within a minute of stimulating: pulses are refused for {wait_s:.0f} s")


def show_summary(summary: dict[str, object], as_json: bool) -> None:
    say("\n".join(f"{key.replace('_', ' ')}: {value}" for key, value in summary.items()))
    if as_json:
        print(json.dumps(summary))
