"""Opens any array from its SPEC, behind the safety gate."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from bioloop.arrays.recording import RecordedTissue, recording_driver
from bioloop.arrays.registry import DriverRequest, open_driver
from bioloop.errors import InputError
from bioloop.rig.array import Array
from bioloop.rig.driver import Driver
from bioloop.rig.limits import Limits
from bioloop.rig.signals import Spikes
from bioloop.settings import Settings, parse


class RecordingOptions(Settings):
    well: str | None = None
    """Which well of a multi-well plate to play."""


def open_array(
    spec: str,
    *,
    fast: bool = False,
    options: Mapping[str, object] | None = None,
    limits: Limits | None = None,
) -> Array:
    """`fast` asks for virtual time; `options` are the driver's own; `limits` can only lower."""
    request = DriverRequest(spec, fast, options or {})
    is_recording = spec.partition(":")[0].strip().lower() == "replay"
    return Array(_open_recording(request) if is_recording else open_driver(request), limits)


def _open_recording(request: DriverRequest) -> Driver:
    from bioloop.analysis.readers import read

    path = request.spec.partition(":")[2]
    if not path:
        raise InputError("replay needs a file: replay:FILE")
    wanted = parse(RecordingOptions, request.options, "driver").well
    wells = read(Path(path).expanduser())
    chosen = [well for well in wells if not wanted or (well.well or "").lower() == wanted.lower()]
    if len(chosen) != 1:
        names = ", ".join(well.well for well in wells if well.well) or "none, it is one dish"
        raise InputError(f"driver.well must name one well of {path}; allowed: {names}")
    well = chosen[0]
    spikes = Spikes(np.rint(well.times_s * 1e6).astype(np.int64), well.electrodes.astype(np.int32))
    tissue = RecordedTissue(spikes, round(well.duration_s * 1e6))
    return recording_driver(request.spec, tissue, len(well.labels), well.positions_um, request.fast)
