"""`--array FILE.toml`: opens the devices that a rig file names."""

import math
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from bioloop.arrays.registry import DriverRequest
from bioloop.arrays.rigs.driver import RigDriver
from bioloop.arrays.rigs.file import IntanRig, StimJimRig, electrodes_by_channel, read_rig
from bioloop.arrays.rigs.intan import Intan
from bioloop.arrays.rigs.open_ephys import OpenEphys
from bioloop.arrays.rigs.parts import SHORTEST_INTERVAL_US, Source, Stimulator
from bioloop.arrays.rigs.stimjim import StimJim
from bioloop.errors import Fault, InputError
from bioloop.rig.driver import ArrayInfo, claim_hardware
from bioloop.rig.geometry import Geometry

NOTICE_US = 500


def open_driver(request: DriverRequest) -> RigDriver:
    path = Path(request.spec.strip()).expanduser()
    rig, geometry = read_rig(path, request.options)
    if request.fast:
        raise InputError(f"array {path} runs in real time, even on an emulator; leave out --fast")
    with ExitStack() as held:
        try:
            name, source, stimulator = _open_devices(rig, geometry, held)
            info = _describe(name, rig, geometry, source, stimulator)
            driver = RigDriver(info, source, stimulator)
        except (Fault, OSError) as error:
            raise Fault(f"array {path}: {error}") from None
        driver.held.push(held.pop_all())
    return driver


def _open_devices(
    rig: IntanRig | StimJimRig, geometry: Geometry, held: ExitStack
) -> tuple[str, Source, Stimulator]:
    channels, usable = electrodes_by_channel(rig.electrodes), frozenset(geometry.usable)
    if isinstance(rig, IntanRig):
        name = f"intan:{rig.intan.host}:{rig.intan.port}"
        held.callback(claim_hardware(name).release)
        used = {channel: number for channel, number in channels.items() if number in usable}
        intan = held.enter_context(closing(Intan(rig.intan, used, rig.emulator)))
        return name, intan, intan
    name = f"stimjim:{rig.stimjim.port}"
    held.callback(claim_hardware(f"stimjim:{Path(rig.stimjim.port).resolve()}").release)
    stimjim = held.enter_context(closing(StimJim(rig.stimjim, rig.emulator)))
    lines = dict(zip(rig.stimjim.sync_lines, rig.stimjim.electrodes, strict=True))
    source = OpenEphys(rig.open_ephys, channels, usable, lines, rig.emulator)
    return name, held.enter_context(closing(source)), stimjim


def _describe(
    name: str,
    rig: IntanRig | StimJimRig,
    geometry: Geometry,
    source: Source,
    stimulator: Stimulator,
) -> ArrayInfo:
    timing_us = round(rig.timing_ms * 1000)
    capabilities = replace(
        stimulator.capabilities,
        min_lead_us=NOTICE_US,
        timing_us=timing_us,
        latency_us=round(rig.latency_ms * 1000) if rig.latency_ms else source.usual_latency_us,
    )
    # A pulse that is on time may follow one that was as late as it may be.
    rate_hz = math.floor(1e6 / (SHORTEST_INTERVAL_US + timing_us))
    limits = replace(stimulator.limits, pulse_rate_hz=rate_hz)
    return ArrayInfo(name, geometry, rig.emulator is not None, False, capabilities, limits)
