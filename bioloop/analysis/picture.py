"""Draws each well's raster, array map, burst profile and avalanche sizes."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure, SubFigure
from numpy.typing import NDArray

from bioloop.analysis.analyze import WellReport
from bioloop.analysis.measures import ACTIVE_ABOVE_HZ
from bioloop.errors import InputError
from bioloop.storage import write_atomically

WELLS_PER_PICTURE = 24
RASTER_S = 60.0
MOST_RASTER_SPIKES = 200_000
PROFILE_EDGES_S = np.arange(-0.2, 1.005, 0.01)
INK, BURST = "#1f2933", "#f0a030"


def require_drawable(path: Path) -> None:
    """Checked before the analysis, so that no wait is wasted."""
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"the picture {path} must end in .png, .pdf or .svg")
    if not path.parent.is_dir():
        raise InputError(f"the picture's folder {path.parent} does not exist")


def draw(wells: Sequence[WellReport], path: Path) -> list[Path]:
    """A row for each well. More wells than fit go on in NAME-2.png and so on."""
    require_drawable(path)
    written = []
    for page, first in enumerate(range(0, len(wells), WELLS_PER_PICTURE), 1):
        on_page = wells[first : first + WELLS_PER_PICTURE]
        figure = Figure(figsize=(14, 3.2 * len(on_page)))
        for row, well in zip(
            figure.subfigures(len(on_page), squeeze=False).flat, on_page, strict=True
        ):
            _draw_well(row, well)
        image = io.BytesIO()
        figure.savefig(image, format=path.suffix[1:], dpi=100)
        written.append(path if page == 1 else path.with_stem(f"{path.stem}-{page}"))
        write_atomically(written[-1], image.getvalue())
    return written


def _draw_well(row: SubFigure, well: WellReport) -> None:
    verdict = "usable" if well.verdict.usable else "not usable"
    if len(well.recording.pulse_times_s):
        verdict += " (under stimulation, artifacts left out)"
    row.suptitle(f"{well.title}: {verdict}", x=0.01, ha="left", weight="bold", parse_math=False)
    panels = [
        (_raster, (0.05, 0.16, 0.36, 0.64)),
        (_array_map, (0.435, 0.16, 0.175, 0.64)),
        (_burst_profile, (0.685, 0.16, 0.125, 0.64)),
        (_avalanches, (0.865, 0.16, 0.125, 0.64)),
    ]
    for panel, place in panels:
        axes = row.add_axes(place)
        axes.spines[["top", "right"]].set_visible(False)
        panel(axes, well)


def _raster(axes: Axes, well: WellReport) -> None:
    recording, bursts_s = well.recording, well.activity.bursts_s
    # From just before the first burst, as a young culture may have none in its first minute.
    start_s = bursts_s[0, 0] - RASTER_S / 4 if len(bursts_s) else 0
    start_s = max(0, min(start_s, recording.duration_s - RASTER_S))
    end_s = min(start_s + RASTER_S, recording.duration_s)
    first, last = recording.times_s.searchsorted([start_s, end_s])
    if last - first > MOST_RASTER_SPIKES:
        last = first + MOST_RASTER_SPIKES
        end_s = recording.times_s[last]
    shown = first + np.flatnonzero(well.counted[first:last])
    rows = max(1, len(recording.labels))
    tick = {"markersize": np.clip(120 / rows, 0.5, 8), "markeredgewidth": 0.5, "rasterized": True}
    axes.plot(recording.times_s[shown], recording.electrodes[shown], "|", color=INK, **tick)
    spans = [(begin, end - begin) for begin, end in bursts_s if end > start_s and begin < end_s]
    axes.broken_barh(spans, (1.03 * rows - 0.5, 0.04 * rows), color=BURST)
    axes.locator_params("y", integer=True)
    axes.set(xlim=(start_s, end_s), ylim=(-0.7, 1.07 * rows - 0.5))
    axes.set(
        title="Spikes, with network bursts marked above", xlabel="Time (s)", ylabel="Electrode"
    )


def _rates_hz(well: WellReport) -> NDArray[np.float64]:
    """For every electrode that the file lists."""
    rates_hz = well.activity.rates_hz
    return np.pad(rates_hz, (0, len(well.recording.labels) - len(rates_hz)))


def _array_map(axes: Axes, well: WellReport) -> None:
    positions, count = well.recording.positions_um, len(well.recording.labels)
    rates_hz = _rates_hz(well)
    axes.set_title("Array map" if positions is not None else "Electrodes (no layout stored)")
    if positions is None:
        row, column = np.divmod(np.arange(count), np.ceil(np.sqrt(count)))
        positions = np.column_stack([column, -row])
    x, y = positions.T
    active, size = rates_hz > ACTIVE_ABOVE_HZ, 5000 / max(count, 64)
    axes.scatter(x[~active], y[~active], s=size, facecolors="none", edgecolors="0.75")
    scale = LogNorm(ACTIVE_ABOVE_HZ, rates_hz.max(initial=10))
    dots = axes.scatter(x[active], y[active], s=size, c=rates_hz[active], norm=scale)
    axes.set_aspect("equal", "datalim")
    axes.margins(0.1)
    axes.set_axis_off()
    axes.figure.colorbar(dots, cax=axes.inset_axes((1, 0, 0.05, 1)), format="%g")
    axes.text(0.5, -0.1, "Rate (Hz); hollow: not active", ha="center", transform=axes.transAxes)


def _burst_profile(axes: Axes, well: WellReport) -> None:
    onsets_s = well.activity.bursts_s[:, 0]
    axes.set(title="Mean burst", xlabel="From onset (ms)", ylabel="Hz per active electrode")
    if not len(onsets_s):
        return _nothing(axes, "no bursts")
    active = _rates_hz(well) > ACTIVE_ABOVE_HZ
    times_s = well.recording.times_s[well.counted & active[well.recording.electrodes]]
    counts = np.diff(times_s.searchsorted(onsets_s[:, None] + PROFILE_EDGES_S)).mean(axis=0)
    rate_hz = counts / np.diff(PROFILE_EDGES_S) / active.sum()
    axes.stairs(rate_hz, 1e3 * PROFILE_EDGES_S, fill=True, color=BURST)
    return None


def _avalanches(axes: Axes, well: WellReport) -> None:
    sizes = well.activity.avalanche_sizes
    axes.set(title="Avalanches", xlabel="Size (spikes)", ylabel="Probability")
    if not len(sizes):
        return _nothing(axes, "none")
    edges = np.unique(np.geomspace(1, sizes.max() + 1, 20).round())
    density, _ = np.histogram(sizes, edges, density=True)
    centres = np.sqrt(edges[:-1] * (edges[1:] - 1))
    axes.loglog(centres[density > 0], density[density > 0], ".-", color=INK)
    axes.set_xlim(0.8, max(20, 1.2 * edges[-1]))
    axes.minorticks_off()
    return None


def _nothing(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.5, text, ha="center", color="0.4", transform=axes.transAxes)
    axes.set(xticks=[], yticks=[])
