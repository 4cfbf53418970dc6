"""The vendor's own recording: keeping it beside ours, and reading its pulses back."""

import time
from pathlib import Path
from typing import Any

from bioloop import __version__
from bioloop.arrays.cl1_api import FRAME_US, vendor_errors
from bioloop.errors import Fault, InputError

CHECK_EVERY_US = 1_000_000
# How far accelerated time may run ahead of the recorder, which reads from a 5 s ring.
MAX_LAG_US = 2_000_000
STALLED_S = 30.0


class VendorRecording:
    """Has each pulse's time and channel. Currents and widths are only in our record.

    They are not added as a data stream: cl-sdk 1.0 garbles a long stream's last entries.
    """

    def __init__(self, neurons: Any, folder: str | None, raw_samples: bool, fast: bool) -> None:
        self._fast = fast
        self._checked_us = 0
        self._recording = neurons.record(
            file_suffix="bioloop",
            file_location=folder and str(Path(folder).expanduser().absolute()),
            attributes={"bioloop_version": __version__},
            include_raw_samples=raw_samples,
        )
        self.path = Path(self._recording.file["path"])

    def keep_up(self, now_us: int) -> None:
        """Raise `Fault` if the recording has ended; in accelerated time, wait for it."""
        if now_us - self._checked_us < CHECK_EVERY_US:
            return
        self._checked_us = now_us
        give_up_s = time.monotonic() + STALLED_S
        with vendor_errors("record"):
            while not self._recording.has_stopped():
                # cl-sdk waits for its recorder only inside `loop`, and has no public way to.
                if not self._fast or (
                    now_us - self._recording._process_read_ts * FRAME_US <= MAX_LAG_US
                ):
                    return
                if time.monotonic() > give_up_s:
                    break
                time.sleep(0.002)
        raise Fault(f"the vendor's recording {self.path} ended; is its disk full?")

    def stop(self) -> None:
        self._recording.stop()


def recorded_pulses(path: Path | str) -> list[tuple[int, int]]:
    """Each pulse in a vendor's recording: its time in µs on the array's clock, and its electrode.

    Read with h5py, since the vendor's own reader unpickles the file's attributes.
    """
    import h5py

    try:
        with h5py.File(path, "r") as file:
            first_frame = int(file.attrs["start_timestamp"])
            stims = file["stims"][:]
        frames, channels = stims["timestamp"].tolist(), stims["channel"].tolist()
    except (OSError, KeyError, ValueError, IndexError) as error:
        raise InputError(f"{path} is not a finished CL1 recording with pulses: {error}") from None
    return sorted(zip(((first_frame + f) * FRAME_US for f in frames), channels, strict=True))
