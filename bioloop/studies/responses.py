"""What the sensory pulses evoked during play, and the charge that all pulses delivered."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from bioloop.record.session import Session, microseconds, wiring_from
from bioloop.rig.signals import Purpose
from bioloop.studies.scores import Floats

LATENCY_BINS = 50
# Under this many slots with a pulse, and as many without, a site's effect is left blank.
MIN_SLOTS = 20
_SPIKES_IN_A_PIECE = 1 << 21
PURPOSES = tuple(purpose.name.lower() for purpose in Purpose)


@dataclass(frozen=True)
class Evoked:
    edges_ms: Floats
    rates_hz: dict[str, Floats]
    """An average readout electrode's rate by time in the slot, for each class of slot."""
    gains: Floats
    """Extra counted spikes for one pulse: encoding sites by readout electrodes; NaN if unknown."""


def evoked(session: Session) -> Evoked:
    """From the slots that lie wholly in decoded ticks, so without feedback or lost spikes."""
    wiring, count = wiring_from(session.manifest["wiring"]), session.geometry.count
    starts_us = _decoded_slots(session, wiring.slot_us)

    def placed(table: Any, electrodes: tuple[int, ...]) -> list[NDArray[np.int64]]:
        """The slot, the index in `electrodes` and the latency of each row that has them."""
        columns = np.full(count, -1)
        columns[list(electrodes)] = range(len(electrodes))
        times_us, column = microseconds(table), columns[table["electrode"].to_numpy()]
        slot = starts_us.searchsorted(times_us, "right") - 1
        latency_us = times_us - np.append(starts_us, 0)[slot]
        keep = (slot >= 0) & (column >= 0) & (latency_us < wiring.slot_us)
        return [slot[keep], column[keep], latency_us[keep]]

    def by_slot(slot: Any, column: Any, width: int) -> Any:
        return sparse.csr_array((np.ones(len(slot)), (slot, column)), (len(starts_us), width))

    slot, column, _ = placed(session.pulses, wiring.encoding)
    sent = by_slot(slot, column, len(wiring.encoding))
    edges_us, pulsed = np.linspace(0, wiring.slot_us, LATENCY_BINS + 1), sent.sum(1) > 0
    classes = {"with pulses": pulsed, "without": ~pulsed}
    spikes = {name: np.zeros(LATENCY_BINS) for name in classes}
    together, heard = np.zeros((sent.shape[1], len(wiring.readout))), np.zeros(len(wiring.readout))
    for piece in session.spikes.to_batches(_SPIKES_IN_A_PIECE):
        slot, column, latency_us = placed(piece, wiring.readout)
        for name, chosen in classes.items():
            spikes[name] += np.histogram(latency_us[chosen[slot]], edges_us)[0]
        counted = wiring.grid(0).counted(latency_us)
        counts = by_slot(slot[counted], column[counted], len(wiring.readout))
        together += (sent.T @ counts).toarray()
        heard += counts.sum(0)
    watched_s = len(wiring.readout) * np.diff(edges_us) / 1e6
    rates_hz = {
        f"{slots:,} slots {name}": spikes[name] / slots / watched_s
        for name, chosen in classes.items()
        if (slots := int(chosen.sum())) >= MIN_SLOTS
    }
    return Evoked(edges_us / 1000, rates_hz, _gains(sent, together, heard))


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


def _gains(sent: Any, together: Floats, heard: Floats) -> Floats:
    """Least squares over all sites at once, since they are pulsed together.

    `heard` is each electrode's counted spikes, and `together` those in slots that pulsed a site.
    """
    slots, totals = sent.shape[0], sent.sum(0)
    gains = np.full(together.shape, np.nan)
    varied = np.flatnonzero((totals >= MIN_SLOTS) & (totals <= slots - MIN_SLOTS))
    if len(varied):
        sent, means = sent[:, varied], totals[varied, None] / slots
        among = (sent.T @ sent).toarray() - means * totals[varied]
        between = together[varied] - means * heard
        gains[varied] = np.linalg.lstsq(among, between)[0]
    return gains


def dose_by_electrode(session: Session) -> list[dict[str, Any]]:
    """First-phase charge, as the limits count it. Unconfirmed pulses count as delivered."""
    pulses, rows = session.pulses, []
    times_us, electrodes = microseconds(pulses), pulses["electrode"].to_numpy()
    amplitudes_ua = np.abs(pulses["amplitude_ua"].to_numpy())
    purposes = pc.index_in(pulses["purpose"], pa.array(PURPOSES)).to_numpy()
    charges_nc = amplitudes_ua * pulses["phase_us"].to_numpy() / 1000
    mornings_us = np.array([start_s for start_s, _ in session.recorded_spans_s[1:]]) * 1e6
    for electrode in np.unique(electrodes).tolist():
        mine = np.flatnonzero(electrodes == electrode)
        at_us, given_nc = times_us[mine], charges_nc[mine]
        total_nc = np.append(0, given_nc.cumsum())
        minute_nc = total_nc[1:] - total_nc[at_us.searchsorted(at_us - 60_000_000, "right")]
        by_purpose_nc = np.bincount(purposes[mine], given_nc, len(PURPOSES)).tolist()
        rows.append(
            {"electrode": electrode, "pulses": len(mine)}
            | {f"{name}_nc": nc for name, nc in zip(PURPOSES, by_purpose_nc, strict=True)}
            | {
                "max_amplitude_ua": float(amplitudes_ua[mine].max()),
                "max_phase_nc": float(given_nc.max()),
                "max_minute_nc": float(minute_nc.max()),
                "max_day_nc": float(np.bincount(mornings_us.searchsorted(at_us), given_nc).max()),
            }
        )
    return rows
