"""A report's pictures, each as a PNG inside a data URL."""

import base64
import io
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bioloop.record.session import Session, between
from bioloop.record.tables import PURPOSE_NAMES
from bioloop.studies.groups import Condition
from bioloop.studies.responses import Evoked
from bioloop.studies.scores import MEASURES, NAMES, Floats, Measure, Scores, bin_edges, shown

BLUE, ORANGE, PURPLE, GREY, RED, GREEN = (
    "#1769aa", "#c77700", "#6b2d96", "#7b8794", "#c62828", "#2e7d32",
)  # fmt: skip
PURPOSE_COLOURS = {"sensory": ORANGE, "feedback": PURPLE, "probe": GREY}
RASTER_S = 10
_WIDTH_IN, _DPI, _Z_95 = 11.5, 130, 1.96


def data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def colour_of(number: int) -> str:
    return to_hex(colormaps["tab10"](number % 10))


def _panels(count: int, height_in: float, **options: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure((_WIDTH_IN, height_in), _DPI, layout="constrained")
    panels = list(figure.subplots(1, count, squeeze=False, **options)[0])
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _picture(figure: Figure) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return data_url(png.getvalue(), "image/png")


def _label(axes: Axes, measure: Measure) -> None:
    axes.set(xlabel="minutes of play", ylabel=NAMES[measure])
    if measure == "hit_rate":
        axes.set_ylim(-0.03, 1.03)
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def _curve(axes: Axes, edges: Floats, means: Floats, **style: Any) -> None:
    known = np.isfinite(means)
    axes.plot(((edges[1:] + edges[:-1]) / 2)[known], means[known], **style)


def learning(session: Session, scores: Scores) -> str:
    measures = [measure for measure in MEASURES if len(scores.series[measure].values)]
    figure, panels = _panels(len(measures), 2.9)
    tick_minutes = session.manifest["period_us"] / 60e6
    updates = session.events_of("update")["tick"].to_numpy() * tick_minutes
    for axes, measure in zip(panels, measures, strict=True):
        edges = bin_edges([scores], measure)
        means, counts = scores.series[measure].binned(edges)
        if measure == "hit_rate":
            centres, limits = (edges[1:] + edges[:-1]) / 2, _wilson(means, counts)
            axes.vlines(centres, *limits, color=BLUE, alpha=0.25, linewidth=4)
        _curve(axes, edges, means, color=BLUE, marker="o", markersize=4)
        axes.vlines(updates, 0, 0.04, color=ORANGE, transform=axes.get_xaxis_transform(), lw=1)
        for tick in session.events_of("recording_started")["tick"].to_pylist()[1:]:
            axes.axvline(tick * tick_minutes, color=GREY, linestyle=":")
        axes.set_xlim(0, scores.minutes)
        _label(axes, measure)
    return _picture(figure)


def _wilson(shares: Floats, counts: Floats) -> tuple[Floats, Floats]:
    centres = counts * shares + _Z_95**2 / 2
    margins = _Z_95 * np.sqrt(counts * shares * (1 - shares) + _Z_95**2 / 4)
    return (centres - margins) / (counts + _Z_95**2), (centres + margins) / (counts + _Z_95**2)


def rasters(session: Session) -> str:
    ticks, period_s = session.ticks, session.manifest["period_us"] / 1e6
    ticks_s, spans_s = ticks["time_s"].to_numpy(), session.recorded_spans_s
    end_s = ticks_s[-1] + period_s
    last_day_s = max([0, *(start_s for start_s, _ in spans_s if start_s < end_s)])
    windows = {"Start of play": (0.0, min(RASTER_S, spans_s[0][1] if len(spans_s) > 1 else end_s))}
    if end_s > RASTER_S:
        windows["End of play"] = max(end_s - RASTER_S, last_day_s, RASTER_S), end_s
    figure, panels = _panels(len(windows), 3.9, sharey=True)
    count = session.geometry.count

    for axes, (title, window_s) in zip(panels, windows.items(), strict=True):
        spikes, pulses = between(session.spikes, *window_s), between(session.pulses, *window_s)
        layers = [(spikes, "#1f2933")] + [
            (pulses.filter(pulses["purpose"].to_numpy() == purpose), colour)
            for purpose, colour in PURPOSE_COLOURS.items()
        ]
        for table, colour in layers:
            places = table["time_s"].to_numpy(), table["electrode"].to_numpy()
            width = 0.5 if table is spikes else 1.2
            axes.plot(*places, "|", color=colour, markersize=max(0.5, 170 / count), mew=width)
        for kind, colour in (("hit", GREEN), ("miss", RED), ("episode_end", BLUE)):
            at_s = between(session.events_of(kind), *window_s)["time_s"].to_numpy()
            axes.plot(at_s, np.full(len(at_s), 1.03 * count), "v", color=colour)
        drawn = between(ticks, *window_s)
        lost_s = drawn["time_s"].to_numpy()[drawn["status"].to_numpy() == "lost"]
        axes.broken_barh([(at_s, period_s) for at_s in lost_s], (-1, count + 1), color="#f6c9c6")
        axes.set(xlim=window_s, ylim=(-1, 1.06 * count), title=title, xlabel="seconds")
        axes.ticklabel_format(axis="x", useOffset=False)
    panels[0].set_ylabel("electrode")
    return _picture(figure)


def responses(found: Evoked, wiring: dict[str, Any]) -> str:
    figure, (latency, links) = _panels(2, 3.2, width_ratios=(2, 3))
    counted_ms = wiring["blank_us"] / 1000, wiring["count_until_us"] / 1000
    latency.axvspan(0, counted_ms[0], color="#eef1f4")
    latency.axvspan(counted_ms[1], found.edges_ms[-1], color="#eef1f4")
    # Artifacts would dwarf the responses, so the counted part sets the scale.
    counted = (found.edges_ms[:-1] >= counted_ms[0]) & (found.edges_ms[1:] <= counted_ms[1])
    for name, rates_hz in found.rates_hz.items():
        colour = ORANGE if "with pulses" in name else GREY
        latency.stairs(rates_hz, found.edges_ms, baseline=None, color=colour, label=name, lw=1.5)
    top_hz = max(rates_hz[counted].max() for rates_hz in found.rates_hz.values())
    latency.set(xlim=(0, found.edges_ms[-1]), ylim=(0, 1.4 * top_hz or 1))
    latency.set(xlabel="ms into the slot", ylabel="Hz on a readout electrode")
    latency.legend(frameon=False, loc="upper right")
    most = max(0.05, np.abs(np.nan_to_num(found.gains)).max())
    colours = colormaps["RdBu_r"].with_extremes(bad="#cbd2d9")
    image = links.imshow(found.gains, colours, vmin=-most, vmax=most, aspect="auto")
    figure.colorbar(image, label="extra spikes for one pulse", pad=0.01)
    for axis, role, room in ((links.xaxis, "readout", 20), (links.yaxis, "encoding", 12)):
        places = range(0, len(wiring[role]), -(-len(wiring[role]) // room))
        axis.set_ticks(places, [wiring[role][place] for place in places], fontsize=8)
        axis.set_label_text(f"{role} electrode")
    return _picture(figure)


def dose(rows: Sequence[dict[str, Any]], limits: dict[str, float]) -> str:
    figure, (total, minute) = _panels(2, 2.6)
    names, below = [str(row["electrode"]) for row in rows], np.zeros(len(rows))
    for purpose in PURPOSE_NAMES:
        given_nc = np.array([row[f"{purpose}_nc"] for row in rows])
        if given_nc.any():
            total.bar(names, given_nc, bottom=below, color=PURPOSE_COLOURS[purpose], label=purpose)
        below = below + given_nc
    total.set(xlabel="electrode", ylabel="nC in all", ylim=(0, 1.25 * below.max()))
    total.legend(frameon=False, ncols=3, loc="upper right")
    minute.bar(names, [row["max_minute_nc"] for row in rows], color=GREY)
    minute.axhline(limits["dose_per_minute_nc"], color=RED, label="limit")
    minute.set(xlabel="electrode", ylabel="nC in the busiest minute")
    minute.set_ylim(0, 1.25 * limits["dose_per_minute_nc"])
    minute.legend(frameon=False, loc="upper right")
    return _picture(figure)


def timing(session: Session) -> str:
    figure, (course, spread) = _panels(2, 2.6, width_ratios=(3, 1), sharey=True)
    response_ms = session.timing["response_us"].to_numpy() / 1000
    minutes = session.timing["tick"].to_numpy() * session.manifest["period_us"] / 60e6
    course.plot(minutes, response_ms, ".", color=BLUE, markersize=3)
    spread.hist(response_ms, 40, orientation="horizontal", color=BLUE)
    for axes in (course, spread):
        axes.axhline(session.manifest["lead_us"] / 1000, color=RED)
    course.set(xlabel="minutes of play", ylabel="response, ms", ylim=(0, None))
    spread.set_xlabel("ticks")
    return _picture(figure)


def arms(rows: Sequence[dict[str, Any]]) -> str:
    """The controls' arms against intact play."""
    figure, (axes,) = _panels(1, 0.8 + 0.27 * len(rows))
    measure, places = rows[0]["measure"], range(len(rows))
    loss, low, high = ([row[key] for row in rows] for key in ("loss", "loss_low", "loss_high"))
    axes.hlines(places, low, high, color=BLUE, alpha=0.35, linewidth=5)
    axes.plot(loss, places, "o", color=BLUE)
    axes.axvline(0, color=GREY, linewidth=1)
    labels = [f"{row['description']} ({shown(row['value'], measure)})" for row in rows]
    axes.set_yticks(places, labels)
    unit = ", in points" * (measure == "hit_rate")
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"{NAMES[measure]}: intact less the arm{unit}")
    if measure == "hit_rate":
        axes.xaxis.set_major_formatter(PercentFormatter(1, symbol=""))
    return _picture(figure)


def group(numbered: Sequence[tuple[int, Condition]]) -> str:
    """Conditions of one game, each with the number that gives its colour."""
    figure, (curves, dots) = _panels(2, 3.6, width_ratios=(3, 2), sharey=True)
    measure = numbered[0][1].measure
    edges = bin_edges([m.scores for _, condition in numbered for m in condition.members], measure)
    for number, condition in numbered:
        colour, score = colour_of(number), condition.score
        by_bin = [condition.scores_between(*span) for span in pairwise(edges)]
        for culture in condition.scores:
            own = np.array([found.get(culture, np.nan) for found in by_bin])
            _curve(curves, edges, own, color=colour, alpha=0.3, linewidth=0.8)
        means = np.array([np.mean([*found.values()] or np.nan) for found in by_bin])
        _curve(curves, edges, means, color=colour, linewidth=2.2, marker="o", markersize=4)
        values = list(condition.scores.values())
        across = number + 1 + np.linspace(-0.25, -0.05, len(values))
        dots.plot(across, values, "o", color=colour, alpha=0.6, markersize=5)
        if score.mean is not None:
            dots.plot(number + 1.1, score.mean, "s", color=colour)
        if score.low is not None and score.high is not None:
            dots.vlines(number + 1.1, score.low, score.high, color=colour)
    curves.set_xlim(0, edges[-1])
    _label(curves, measure)
    dots.set(xlabel="condition", xlim=(numbered[0][0] + 0.5, numbered[-1][0] + 1.5))
    dots.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _picture(figure)
