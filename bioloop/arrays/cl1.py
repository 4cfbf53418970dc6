"""Opens `cl1`, a Cortical Labs CL1, and `cl1:sim:KIND[:SEED]`, our culture behind their cl-sdk."""

import gc
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from importlib.util import find_spec
from typing import Any

from bioloop.arrays.cl1_api import FRAME_US, NOTICE_US, vendor_errors
from bioloop.arrays.cl1_driver import Cl1Driver
from bioloop.arrays.cl1_recording import VendorRecording
from bioloop.arrays.registry import DriverRequest
from bioloop.errors import InputError
from bioloop.rig.driver import ArrayInfo, Capabilities, claim_hardware
from bioloop.rig.geometry import Geometry, standard_grid
from bioloop.rig.limits import electrode_capacity_nc
from bioloop.storage import home

# In real time the lead also covers building the plans, and cl-sdk's clock moves in 200 µs steps.
REAL_TIME = Capabilities(time_step_us=FRAME_US, min_lead_us=1000, update_cost_us=200)
VIRTUAL_TIME = Capabilities(time_step_us=FRAME_US, min_lead_us=NOTICE_US)


@dataclass(frozen=True)
class Cl1Options:
    """The `[driver]` table. Checked by hand, because a CL1 may have no pydantic."""

    area_um2: float | None = None
    material: str | None = None
    record: bool = True
    raw_samples: bool = False
    recordings: str | None = None

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> "Cl1Options":
        allowed = {
            "area_um2": ((int, float), "a number of µm²"),
            "material": ((str,), "TiN or Pt"),
            "record": ((bool,), "true or false"),
            "raw_samples": ((bool,), "true or false"),
            "recordings": ((str,), "a folder"),
        }
        for key, value in options.items():
            if key not in allowed:
                known = ", ".join(option.name for option in fields(cls))
                raise InputError(f"driver.{key} is not an option of array cl1; it has {known}")
            types, meaning = allowed[key]
            if type(value) not in types:
                raise InputError(f"driver.{key} is {value!r}; allowed: {meaning}")
        parsed = cls(**options)
        if not parsed.record and (parsed.raw_samples or parsed.recordings):
            raise InputError("driver.raw_samples and driver.recordings need driver.record = true")
        return parsed

    def geometry(self, simulated: bool) -> Geometry:
        """The `cl` API does not say what a chip's electrodes are, and a guess could harm cells."""
        if self.area_um2 is None and self.material is None:
            return standard_grid() if simulated else standard_grid(None, None)
        geometry = standard_grid(self.area_um2, self.material)
        electrode_capacity_nc(geometry)
        return geometry


def open_driver(request: DriverRequest) -> Cl1Driver:
    culture_spec = request.spec.partition(":")[2].strip().lower()
    if culture_spec and culture_spec.partition(":")[0] != "sim":
        raise InputError(f"unknown array {request.spec!r}; use cl1 or cl1:sim:KIND[:SEED]")
    options = Cl1Options.parse(request.options)
    if find_spec("cl") is None:
        raise InputError(
            "array cl1 needs the `cl` package, which a CL1 has. To rehearse on this computer, "
            "install bioloop[cl1] under Python 3.12 or later, and use cl1:sim:mature"
        )
    # cl-sdk starts a web server unless told not to, and takes unset variables from any .env file.
    os.environ["CL_SDK_VISUALISATION"] = "0"
    os.environ["CL_SDK_ACCELERATED_TIME"] = "1" if request.fast else "0"
    # Its recorder warns of its own file format, which we only ever read with h5py.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:serializing objects with pickle")
    import cl

    simulated = bool(cl.is_simulator())
    if not simulated and (culture_spec or request.fast):
        wanted = request.spec if culture_spec else "--fast"
        raise InputError(f"{wanted} needs the vendor's simulator, and this is a real CL1")
    geometry = options.geometry(simulated)
    if culture_spec:
        from bioloop.arrays.cl1_source import CultureSource

    with ExitStack() as held, vendor_errors("open"):
        if simulated:
            # Also ends the simulator's subprocess, which otherwise outlives `cl.open`.
            held.callback(cl.sim.clear_simulator_data_source)
        else:
            held.callback(claim_hardware("cl1").release)
        if culture_spec:
            cl.sim.set_simulator_data_source(CultureSource, config={"culture": culture_spec})
        elif simulated:
            print(
                "bioloop: SIMULATED. This `cl` package is the vendor's simulator, not a CL1. "
                "For a simulated culture that responds to pulses, use cl1:sim:mature.",
                file=sys.stderr,
            )
        neurons = _connect(cl, held, geometry)
        recording = None
        if options.record:
            # A device has its own place for recordings; the simulator's is the current folder.
            folder = options.recordings or (str(home() / "cl1-recordings") if simulated else None)
            recording = VendorRecording(neurons, folder, options.raw_samples, request.fast)
            held.callback(recording.stop)
            print(f"bioloop: the vendor's recording is {recording.path}", file=sys.stderr)
        info = ArrayInfo(
            f"cl1:{culture_spec}" if culture_spec else "cl1 simulator" if simulated else "cl1",
            geometry,
            simulated,
            request.fast,
            VIRTUAL_TIME if request.fast else REAL_TIME,
        )
        driver = Cl1Driver(info, cl, neurons, recording)
        driver.held = held.pop_all()
    return driver


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """cl-sdk's subprocess prints to the output that it inherits, which is kept for `--json`."""
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)


def _connect(cl: Any, held: ExitStack, geometry: Geometry) -> Any:
    """Take control, and end whatever an earlier program left running."""
    was_collecting = gc.isenabled()
    with _stdout_to_stderr():
        neurons = held.enter_context(cl.open())
    neurons.interrupt(cl.ChannelSet(*geometry.usable))
    if was_collecting:
        # `cl.open` turns the collector off, which an agent that runs for days cannot afford.
        # Setting aside everything imported so far keeps its pauses short.
        gc.freeze()
        gc.enable()
    found = neurons.get_channel_count(), neurons.get_frames_per_second()
    if found != (geometry.count, 1_000_000 // FRAME_US):
        raise InputError(
            f"this CL1 has {found[0]} channels at {found[1]} frames/s; "
            "the cl1 driver knows only 64 at 25000"
        )
    return neurons
