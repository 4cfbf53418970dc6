"""A calibration as one HTML page, with no scripts and nothing to fetch."""

from pathlib import Path
from typing import Any

import numpy as np

from bioloop.calibration.electrodes import FAULTY
from bioloop.calibration.page import write_page
from bioloop.calibration.responses import LATENCY_BIN_US
from bioloop.calibration.results import Calibration

MAP_SIZE = 440
# Weaker links would crowd the map.
DRAWN_CHANCE = 0.1


def write_report(calibration: Calibration) -> Path:
    wiring = calibration.wiring
    roles = {
        electrode: role
        for role in ("encoding", "feedback", "readout")
        for electrode in getattr(wiring, role, ())
    }
    curves = [site for site in calibration.sites if site.curve]
    write_page(
        calibration.report,
        "calibration/report.html",
        found=calibration,
        wiring=wiring,
        roles=roles,
        faults={fault: calibration.electrodes_that_are(fault) for fault in FAULTY},
        map=_map(calibration, roles),
        shortlist=sorted(curves, key=lambda site: roles.get(site.electrode) != "encoding"),
        most_spikes=max([0.5, *(max(site.curve.spikes) for site in curves if site.curve)]) * 1.15,
        latency_bin_us=LATENCY_BIN_US,
    )
    return calibration.report


def _map(calibration: Calibration, roles: dict[int, str]) -> dict[str, Any]:
    positions = np.array(calibration.geometry.positions_um, np.float64)
    positions -= positions.min(0)
    positions *= MAP_SIZE / max(positions.max(), 1)
    apart = np.linalg.norm(positions[:, None] - positions, axis=-1)
    nearest = np.where(apart > 0, apart, MAP_SIZE).min(1)
    return {
        "places": positions.round(1).tolist(),
        "size": positions.max(0).round(1).tolist(),
        "radius": round(float(np.clip(0.3 * np.median(nearest), 2, 18)), 1),
        "links": [
            (site.electrode, target, chance)
            for site in calibration.sites
            for target, chance in site.targets.items()
            if roles.get(site.electrode) == "encoding"
            and roles.get(target) == "readout"
            and chance >= DRAWN_CHANCE
        ],
    }
