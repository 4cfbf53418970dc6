"""What the sensory pulses evoked during play, and the charge that all pulses delivered."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from bioloop.analysis.blocks import grouped, places_in
from bioloop.record.session import Session, microseconds, wiring_from
from bioloop.record.tables import PURPOSE_NAMES
from bioloop.rig.geometry import MAX_ELECTRODES
from bioloop.studies.scores import Floats

LATENCY_BINS = 50
# Under this many slots with a pulse, and as many without, a site's effect is left blank.
MIN_SLOTS = 20


@dataclass(frozen=True)
class Evoked:
    edges_ms: Floats
    rates_hz: dict[str, Floats]
    """An average readout electrode's rate by time in the slot, for each class of slot."""
    gains: Floats
    """Extra counted spikes for one pulse: encoding sites by readout electrodes; NaN if unknown."""


def evoked(session: Session) -> Evoked:
    """From the slots that lie wholly in decoded ticks, so without feedback or lost spikes."""
    wiring = wiring_from(session.manifest["wiring"])
    starts_us = _decoded_slots(session, wiring.slot_us)
    grid = starts_us, wiring.slot_us
    sent = np.zeros((len(starts_us), len(wiring.encoding)), np.uint8)
    for slot, column, _ in _placed(session.pulses, wiring.encoding, *grid):
        np.add.at(sent.ravel(), slot * sent.shape[1] + column, np.uint8(1))
    pulsed, every_us = np.asarray(sent.any(1)), np.arange(wiring.slot_us)
    is_counted = wiring.grid(0).counted(every_us)
    # For each µs into the slot: the spikes in slots without pulses, and in those with.
    by_latency = np.zeros(2 * wiring.slot_us)
    together, heard = np.zeros((sent.shape[1], len(wiring.readout))), np.zeros(len(wiring.readout))
    for slot, column, latency_us in _placed(session.spikes, wiring.readout, *grid):
        by_latency += np.bincount(2 * latency_us + pulsed[slot], minlength=len(by_latency))
        if (counted := is_counted[latency_us]).any():
            slot, column = slot[counted], column[counted]
            counts = sparse.coo_array((np.ones(len(slot)), (column, slot - slot[0])))
            together[:, : counts.shape[0]] += (counts @ sent[slot[0] : slot[-1] + 1]).T
            heard += np.bincount(column, minlength=len(heard))
    edges_us = np.linspace(0, wiring.slot_us, LATENCY_BINS + 1)
    classes = {"with pulses": (pulsed, by_latency[1::2]), "without": (~pulsed, by_latency[::2])}
    watched_s = len(wiring.readout) * np.diff(edges_us) / 1e6
    rates_hz = {}
    for name, (chosen, spikes) in classes.items():
        if (slots := int(chosen.sum())) >= MIN_SLOTS:
            by_bin = np.histogram(every_us, edges_us, weights=spikes)[0]
            rates_hz[f"{slots:,} slots {name}"] = by_bin / slots / watched_s
    return Evoked(edges_us / 1000, rates_hz, _gains(sent, together, heard))


def _placed(
    table: pa.Table, electrodes: tuple[int, ...], starts_us: NDArray[np.int64], slot_us: int
) -> Iterator[list[NDArray[np.int64]]]:
    """Piece by piece: the slot, the index in `electrodes` and the latency of rows with them."""
    columns = np.full(MAX_ELECTRODES, -1)
    columns[list(electrodes)] = range(len(electrodes))
    for piece in table.to_batches() if len(starts_us) else ():
        column = columns[piece["electrode"].to_numpy()]
        chosen = np.flatnonzero(column >= 0)
        times_us = microseconds(piece)[chosen]
        slot = places_in(starts_us, times_us, "right") - 1
        latency_us = times_us - starts_us[slot]
        keep = (slot >= 0) & (latency_us < slot_us)
        yield [slot[keep], column[chosen[keep]], latency_us[keep]]


def _decoded_slots(session: Session, slot_us: int) -> NDArray[np.int64]:
    period_us, lead_us = session.manifest["period_us"], session.manifest["lead_us"]
    ticks_us = microseconds(session.ticks)[pc.equal(session.ticks["status"], "ok").to_numpy()]
    runs = np.split(ticks_us, np.flatnonzero(np.diff(ticks_us) != period_us) + 1)
    starts_us = [
        # The grid starts with the first tick's pulses, one lead into the record.
        np.arange(first_us + (lead_us - first_us) % slot_us, end_us - slot_us + 1, slot_us)
        for first_us, end_us in (
            (run[0] + lead_us, run[-1] + period_us) for run in runs if len(run)
        )
    ]
    return np.concatenate([np.empty(0, np.int64), *starts_us])


def _gains(sent: NDArray[np.uint8], together: Floats, heard: Floats) -> Floats:
    """Least squares over all sites at once, since they are pulsed together.

    `heard` is each electrode's counted spikes, and `together` those in slots that pulsed a site.
    """
    slots, totals = len(sent), sent.sum(0, np.float64)
    gains = np.full(together.shape, np.nan)
    varied = np.flatnonzero((totals >= MIN_SLOTS) & (totals <= slots - MIN_SLOTS))
    if len(varied):
        sent, means = sent[:, varied], totals[varied, None] / slots
        among = np.einsum("ij,ik->jk", sent, sent, dtype=np.float64) - means * totals[varied]
        between = together[varied] - means * heard
        gains[varied] = np.linalg.lstsq(among, between)[0]
    return gains


def dose_by_electrode(session: Session) -> list[dict[str, Any]]:
    """First-phase charge, as the limits count it. Unconfirmed pulses count as delivered."""
    rows = []
    mornings_us = np.array([start_s for start_s, _ in session.recorded_spans_s[1:]]) * 1e6
    pieces = (_charges(piece) for piece in session.pulses.to_batches())
    for electrode, (at_us, amplitudes_ua, given_nc, purposes) in grouped(pieces):
        total_nc = np.append(0, given_nc.cumsum())
        minute_nc = total_nc[1:] - total_nc[at_us.searchsorted(at_us - 60_000_000, "right")]
        by_purpose_nc = np.bincount(purposes, given_nc, len(PURPOSE_NAMES)).tolist()
        rows.append(
            {"electrode": electrode, "pulses": len(at_us)}
            | {f"{name}_nc": nc for name, nc in zip(PURPOSE_NAMES, by_purpose_nc, strict=True)}
            | {
                "max_amplitude_ua": float(amplitudes_ua.max()),
                "max_phase_nc": float(given_nc.max()),
                "max_minute_nc": float(minute_nc.max()),
                "max_day_nc": float(np.bincount(mornings_us.searchsorted(at_us), given_nc).max()),
            }
        )
    return rows


def _charges(pulses: pa.RecordBatch) -> list[NDArray[Any]]:
    amplitudes_ua = np.abs(pulses["amplitude_ua"].to_numpy())
    charges_nc = amplitudes_ua * pulses["phase_us"].to_numpy() / 1000
    purposes = pc.index_in(pulses["purpose"], pa.array(PURPOSE_NAMES)).to_numpy().astype(np.uint8)
    electrodes = pulses["electrode"].to_numpy()
    return [electrodes, microseconds(pulses), amplitudes_ua, charges_nc, purposes]
