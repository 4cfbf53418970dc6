"""The bodies of requests, reports and errors. Every `unpack_` raises only `BadFrame`."""

import struct
from collections.abc import Sequence
from enum import IntEnum
from math import floor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bioloop.protocol.frames import ENVELOPE_BYTES, BadFrame
from bioloop.rig.signals import NO_SPIKES, Pulse, Purpose, Spikes, Status
from bioloop.rig.slots import SlotGrid

# Together they fill most of the largest frame.
MAX_SPIKES = 65_536
MAX_PULSES = 16_384
MAX_REASON_BYTES = 255

_PULSE = struct.Struct("<qHiHiHB")
_COMMAND = struct.Struct("<Qqqqq")
_STOP = struct.Struct("<Q")
_REST = struct.Struct("<Qq")
_BIN = struct.Struct("<QqIII")
_REPORT = struct.Struct("<qqqqBBHHHI")
_TIME, _COUNT, _ELECTRODE = np.dtype("<i8"), np.dtype("<u4"), np.dtype("<u2")
_SPIKE_BYTES = _TIME.itemsize + _ELECTRODE.itemsize
_INT32 = np.dtype(np.int32)
_PULSE_BYTES, _COMMAND_BYTES, _REPORT_BYTES = _PULSE.size, _COMMAND.size, _REPORT.size
_PURPOSES = tuple(Purpose)
_STATUSES = {s.value: s for s in (Status.OK, Status.LATE, Status.LOST, Status.REFUSED)}

# Skips a named tuple's own constructor, which would double the time per pulse.
_new = tuple.__new__

NO_COUNTS: NDArray[np.int64] = np.empty(0, np.int64)


class Problem(IntEnum):
    """What an ERROR frame says."""

    VERSION = 1
    BUSY = 2
    UNKNOWN_TOKEN = 3
    BAD_REQUEST = 4
    DEVICE_FAULT = 5


class Lease(NamedTuple):
    """The body of a COMMAND."""

    ack: int
    """The number of the last report that the host took in."""
    start_us: int
    end_us: int
    count_from_us: int
    read_until_us: int
    pulses: Sequence[Pulse] = ()


class Report(NamedTuple):
    """Everything not yet acknowledged, up to `end_us`."""

    received_us: int
    sent_us: int
    start_us: int
    end_us: int
    status: Status
    spikes: Spikes = NO_SPIKES
    pulses: Sequence[Pulse] = ()
    unconfirmed: Sequence[Pulse] = ()
    counts: NDArray[np.int64] = NO_COUNTS
    reason: str = ""


def exchange_bytes(pulses: float, spikes: float) -> float:
    """The size of a command and its report together."""
    fixed = 2 * ENVELOPE_BYTES + _COMMAND.size + _REPORT.size
    return fixed + 2 * pulses * _PULSE.size + spikes * _SPIKE_BYTES


# A tick runs these once, on cold caches, where each distinct call costs about a microsecond.
# So they make as few as they can; sims/link_bench.py shows the effect.
def _pack_pulses(pulses: Sequence[Pulse]) -> bytes:
    parts = []
    for time, site, first, first_us, second, second_us, why in pulses:
        first_na, second_na = floor(first * 1e3 + 0.5), floor(second * 1e3 + 0.5)
        parts.append(_PULSE.pack(time, site, first_na, first_us, second_na, second_us, why))
    return b"".join(parts)


def _unpack_pulses(body: bytes, at: int, count: int) -> list[Pulse]:
    if not count:
        return []
    rows = _PULSE.iter_unpack(body[at : at + count * _PULSE_BYTES])
    try:
        return [
            _new(Pulse, (us, site, first / 1e3, first_us, second / 1e3, second_us, _PURPOSES[why]))
            for us, site, first, first_us, second, second_us, why in rows
        ]
    except IndexError:
        raise BadFrame("a pulse has an unknown purpose") from None


def _fields(layout: struct.Struct, body: bytes, *, exact: bool = False) -> tuple[int, ...]:
    if len(body) < layout.size or (exact and len(body) > layout.size):
        raise BadFrame(f"a body of {len(body)} bytes")
    return layout.unpack_from(body)


def _pack_text(text: str) -> bytes:
    return text.encode(errors="replace")[:MAX_REASON_BYTES]


def _unpack_text(data: bytes) -> str:
    return printable(data.decode(errors="replace"))


def printable(text: str) -> str:
    """A peer's words reach terminals and logs, so control characters are taken out."""
    return "".join(filter(str.isprintable, text[:MAX_REASON_BYTES]))


def pack_command(lease: Lease) -> bytes:
    ack, start_us, end_us, from_us, until_us, pulses = lease
    head = _COMMAND.pack(ack, start_us, end_us, from_us, until_us)
    return head + _pack_pulses(pulses) if pulses else head


def unpack_command(body: bytes) -> Lease:
    pulse_bytes = len(body) - _COMMAND_BYTES
    if pulse_bytes % _PULSE_BYTES or not 0 <= pulse_bytes <= MAX_PULSES * _PULSE_BYTES:
        raise BadFrame(f"a command of {len(body)} bytes")
    ack, start_us, end_us, from_us, until_us = _COMMAND.unpack_from(body, 0)
    pulses = _unpack_pulses(body, _COMMAND_BYTES, pulse_bytes // _PULSE_BYTES)
    return _new(Lease, (ack, start_us, end_us, from_us, until_us, pulses))


def pack_stop(ack: int) -> bytes:
    return _STOP.pack(ack)


def unpack_stop(body: bytes) -> int:
    return _fields(_STOP, body, exact=True)[0]


def pack_rest(ack: int, until_us: int) -> bytes:
    return _REST.pack(ack, until_us)


def unpack_rest(body: bytes) -> tuple[int, int]:
    ack, until_us = _fields(_REST, body, exact=True)
    return ack, until_us


def pack_arm(ack: int, shapes: Sequence[Pulse]) -> bytes:
    return pack_stop(ack) + _pack_pulses(shapes)


def unpack_arm(body: bytes) -> tuple[int, list[Pulse]]:
    (ack,) = _fields(_STOP, body)
    count, odd = divmod(len(body) - _STOP.size, _PULSE_BYTES)
    if odd:
        raise BadFrame(f"a body of {len(body)} bytes")
    return ack, _unpack_pulses(body, _STOP.size, count)


def pack_bin(ack: int, grid: SlotGrid, readout: Sequence[int]) -> bytes:
    head = _BIN.pack(ack, grid.origin_us, grid.slot_us, grid.blank_us, grid.count_until_us)
    return head + np.array(readout, _ELECTRODE).tobytes()


def unpack_bin(body: bytes, electrode_count: int) -> tuple[int, SlotGrid, list[int]]:
    ack, *timing = _fields(_BIN, body)
    grid = SlotGrid(*timing)
    listed, odd = divmod(len(body) - _BIN.size, _ELECTRODE.itemsize)
    if odd or listed > electrode_count or not grid.blank_us < grid.count_until_us <= grid.slot_us:
        raise BadFrame("binning needs blank < count_until <= slot, and each electrode at most once")
    readout = np.frombuffer(body, _ELECTRODE, listed, _BIN.size).tolist()
    if readout and max(readout) >= electrode_count:
        raise BadFrame(f"there is no electrode {max(readout)}")
    return ack, grid, readout


def pack_report(report: Report) -> bytes:
    received, sent, start, end, status, spikes, pulses, unconfirmed, counts, reason = report
    times_us, electrodes = spikes
    text = _pack_text(reason) if reason else b""
    bins, sure, unsure, spike_count = len(counts), len(pulses), len(unconfirmed), len(times_us)
    body = _REPORT.pack(
        received, sent, start, end, status, len(text), bins, sure, unsure, spike_count
    )
    if spike_count:
        body += times_us.astype(_TIME).tobytes() + electrodes.astype(_ELECTRODE).tobytes()
    if bins:
        body += counts.astype(_COUNT).tobytes()
    if sure:
        body += _pack_pulses(pulses)
    if unsure:
        body += _pack_pulses(unconfirmed)
    return body + text


def unpack_report(body: bytes) -> Report:
    if len(body) < _REPORT_BYTES:
        raise BadFrame(f"a report of {len(body)} bytes")
    head = _REPORT.unpack_from(body, 0)
    received, sent, start, end, code, text, bins, sure, unsure, spike_count = head
    counts_at = _REPORT_BYTES + spike_count * _SPIKE_BYTES
    pulses_at = counts_at + bins * 4
    unconfirmed_at = pulses_at + sure * _PULSE_BYTES
    text_at = unconfirmed_at + unsure * _PULSE_BYTES
    if text_at + text != len(body) or code not in _STATUSES:
        raise BadFrame("a report's length or status is wrong")
    spikes, counts = NO_SPIKES, NO_COUNTS
    if spike_count:
        electrodes_at = _REPORT_BYTES + spike_count * 8
        times_us = np.frombuffer(bytearray(body[_REPORT_BYTES:electrodes_at]), _TIME)
        electrodes = np.frombuffer(body[electrodes_at:counts_at], _ELECTRODE).astype(_INT32)
        spikes = _new(Spikes, (times_us, electrodes))
    if bins:
        counts = np.frombuffer(body[counts_at:pulses_at], _COUNT).astype(np.int64)
    pulses = _unpack_pulses(body, pulses_at, sure)
    unconfirmed = _unpack_pulses(body, unconfirmed_at, unsure)
    status, reason = _STATUSES[code], _unpack_text(body[text_at:]) if text else ""
    report = received, sent, start, end, status, spikes, pulses, unconfirmed, counts, reason
    return _new(Report, report)


def pack_error(problem: Problem, reason: str) -> bytes:
    return bytes([problem]) + _pack_text(reason)


def unpack_error(body: bytes) -> tuple[int, str]:
    if not body:
        raise BadFrame("an error without a code")
    return body[0], _unpack_text(body[1 : 1 + MAX_REASON_BYTES])
