"""What a soak is judged by: memory that stays flat, and pulses within every limit."""

from contextlib import suppress
from statistics import median

import numpy as np
import psutil
from audit import breaches, recorded_pulses

import bioloop
from bioloop.rig.limits import Limits

DAY_US = 86_400e6
# Flat means no more growth than this share, plus what an allocator may add to a small process.
GROWTH, SLACK_MB = 0.05, 5


def megabytes(process):
    with suppress(psutil.Error):
        return process.memory_info().rss / 1e6
    return 0


def tree(process):
    with suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return []


def by_fifths(samples_mb):
    return [round(median(part), 1) for part in np.array_split(samples_mb, 5)]


def growth_failures(series_mb):
    """Each series' last figure against its second, since the first includes warming up."""
    return [
        f"memory of {name} grew from {series[1]:.0f} to {series[-1]:.0f} MB"
        for name, series in series_mb.items()
        if series[-1] > series[1] * (1 + GROWTH) + SLACK_MB
    ]


def records_in(folder):
    return map(bioloop.load_session, sorted(path.parent for path in folder.rglob("session.json")))


def by_simulated_day(pulses):
    """In virtual time, a record goes on as a new session after 24 hours without a pulse."""
    return np.split(pulses, 1 + np.flatnonzero(np.diff(pulses[:, 0]) >= DAY_US))


def limit_failures(record, pulses):
    return [
        f"{record.directory} breaks the limit on {name}"
        for day in by_simulated_day(pulses)
        for name in sorted(breaches(day, Limits(), record.geometry))
    ]


def audit_culture(folder):
    """Every record of one culture, by its pulses alone: neither gate nor ledger is asked."""
    spans_us, count, failures = [], 0, []
    for record in records_in(folder):
        if len(pulses := recorded_pulses(record)):
            spans_us += [(day[0, 0], day[-1, 0]) for day in by_simulated_day(pulses)]
            count += len(pulses)
            failures += limit_failures(record, pulses)
    starts_us, ends_us = np.array(sorted(spans_us)).T
    if (starts_us[1:] <= ends_us[:-1]).any():
        failures.append("two records overlap on the culture's clock")
    fullest_us = max(
        (np.minimum(ends_us, end_us) - np.maximum(starts_us, end_us - DAY_US)).clip(0).sum()
        for end_us in ends_us
    )
    if fullest_us > 60e6 * Limits.daily_minutes:
        failures.append(f"{fullest_us / 60e6:.2f} minutes of stimulation within 24 hours")
    return {
        "stretches_of_pulses": len(spans_us),
        "pulses": count,
        "stimulated_hours": round((ends_us - starts_us).sum() / 3600e6, 2),
        "most_minutes_in_24_h": round(fullest_us / 60e6, 2),
        "failures": failures,
    }
