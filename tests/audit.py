"""An audit of delivered pulses that shares no code with the safety gate."""

import numpy as np

SLACK = 1 + 1e-6


def recorded_pulses(record):
    """A record's pulses as rows for `breaches`, on the array's own clock."""
    origin_us = record.manifest["origin_us"] if record.pulses.num_rows else 0
    column = {name: record.pulses[name].to_numpy() for name in record.pulses.column_names[:6]}
    column["time_s"] = np.rint(column["time_s"] * 1e6) + origin_us
    column["amplitude_ua"] = -column["amplitude_ua"]
    return np.column_stack([*column.values()])


def breaches(pulses, limits, geometry):
    """The names of the limits that these pulses break."""
    if not len(pulses):
        return set()
    time_us, electrode, ua1, us1, ua2, us2, *_ = np.array(pulses, float).T
    sites = np.unique(electrode)
    nc1, nc2 = ua1 * us1 / 1000, ua2 * us2 / 1000
    most_nc = np.maximum(abs(nc1), abs(nc2))
    density_uc_per_cm2 = most_nc / 1000 / (geometry.area_um2 / 1e8)
    holds = {
        "electrode": all(0 <= e < geometry.count and e not in geometry.reserved for e in sites),
        "amplitude": (np.maximum(abs(ua1), abs(ua2)) <= limits.amplitude_ua * SLACK).all(),
        "phase": (np.maximum(us1, us2) <= limits.phase_us).all(),
        "polarity": (ua1 < 0).all(),
        "balance": (abs(nc1 + nc2) <= 0.01 * abs(nc1) * SLACK).all(),
        "charge": (most_nc <= limits.charge_per_phase_nc * SLACK).all(),
        "charge density": (
            density_uc_per_cm2 <= {"Pt": 100, "TiN": 900}[geometry.material] * SLACK
        ).all(),
        "session length": np.ptp(time_us) <= limits.session_minutes * 60e6,
    }
    found = {name for name, held in holds.items() if not held}
    for site in sites:
        times, charges = time_us[electrode == site], abs(nc1[electrode == site])
        times, charges = np.sort(times), charges[np.argsort(times)]
        if (np.diff(times) < round(1e6 / limits.pulse_rate_hz)).any():
            found.add("pulse rate")
        before = np.append(0, charges.cumsum())
        in_minute = before[1:] - before[times.searchsorted(times - 60e6, "right")]
        if (in_minute > limits.dose_per_minute_nc * SLACK).any():
            found.add("minute dose")
        if charges.sum() > limits.dose_per_session_nc * SLACK:
            found.add("session dose")
    return found
