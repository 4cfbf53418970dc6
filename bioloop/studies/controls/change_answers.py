"""The third question. One culture can show a change; its cause takes a group."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import hypot

import numpy as np

from bioloop.analysis.shares import share_interval
from bioloop.studies.controls.change import DRIFT_FACTOR
from bioloop.studies.controls.findings import (
    UNKNOWN,
    Finding,
    Sample,
    in_words,
    ratio_by_unit,
    sized,
)
from bioloop.studies.controls.stored import Change, Interval, Run
from bioloop.studies.groups import Member
from bioloop.studies.methods import counted
from bioloop.studies.scores import NAMES, Floats, Measure, Scores, shown, usual_measure
from bioloop.studies.statistics import ALPHA, MAX_CULTURES, Comparison, compare

ByCulture = Mapping[str, float]
RALLY = "hits_per_rally"
_NAMES = {**NAMES, RALLY: "hits per rally"}
# Gains of interest. The first is of the size that Kagan et al. (2022) report.
SMALLEST_GAINS = {RALLY: 0.3, "hit_rate": 0.1}
# Above this share of balls, rallies are too long to count in.
MOST_HIT = 0.8
PIECES = 8
# It takes this many unchanged cultures to show that most do not change.
FEWEST_UNCHANGED = 6


def has_changed(run: Run) -> bool:
    """Beyond the drift allowed for, and beyond any that this culture showed at rest."""
    assert run.change
    return run.change.beyond_drift.low > _at_rest(run)


def _at_rest(run: Run) -> float:
    rest = run.at_rest
    return rest.beyond_drift.effect if rest and rest.beyond_drift.low > 0 else 0


def first_comparison(runs: Iterable[Run]) -> Run | None:
    """Later runs have had the control blocks as well."""
    return next((run for run in runs if run.change), None)


def _span(change: Change) -> str:
    return f"{change.hours:.1f} hours" if change.hours >= 2 else f"{60 * change.hours:.0f} minutes"


def one_changed(runs: Sequence[Run]) -> Finding:
    run = first_comparison(runs)
    if not (run and run.change):
        why = next((each.no_change_because for each in runs if each.no_change_because), "")
        why = why or "no probes followed the session; `bioloop controls DIR --minutes 0` gives them"
        return Finding(3, "changed", UNKNOWN, f"Not enough data: {why}.")
    change, measure = run.change, "spikes_per_pulse"
    figures = (
        f"Of {change.links} links probed {_span(change)} apart, site {change.site} to electrode "
        f"{change.electrode} moved most clearly: from {change.before:z.2f} to {change.after:z.2f} "
        f"spikes a pulse, which is {in_words(change.beyond_drift, measure)} beyond the factor of "
        f"{DRIFT_FACTOR:g} allowed for drift."
    )
    # No change in next to no time shows nothing.
    if run.at_rest and (_at_rest(run) or round(60 * run.at_rest.hours)):
        figures += f" Over an earlier {_span(run.at_rest)} without play, " + (
            f"a link moved {_at_rest(run):.2g} beyond it." if _at_rest(run) else "none went beyond."
        )
    elif has_changed(run):
        figures += " How much this culture changes at rest was not measured."
    size = sized(measure, change.beyond_drift)
    if has_changed(run):
        return Finding(3, "changed", "yes", f"The culture's responses changed. {figures}", **size)
    return Finding(3, "changed", "no", f"No change is shown. {figures}", **size)


def many_changed(runs: Sequence[Run]) -> Finding:
    """One run from each culture that has one."""
    if len(runs) < 2:
        sentence = (
            f"Not enough data: {counted(len(runs), 'culture')} had probes before and after play, "
            "and an interval needs two."
        )
        return Finding(3, "changed", UNKNOWN, sentence, more_cultures=2 - len(runs))
    changed = sum(map(has_changed, runs))
    low, high = share_interval(changed, len(runs))
    share = Interval(effect=changed / len(runs), low=low, high=high)
    figures = (
        f"Responses changed beyond drift in {changed} of {len(runs)} cultures, or "
        f"{in_words(share, 'share', False)}; chance would give up to {ALPHA:.0%}."
    )
    if share.low > ALPHA:
        return Finding(3, "changed", "yes", f"Cultures changed. {figures}", **sized("share", share))
    if share.high > 0.5:
        more = max(FEWEST_UNCHANGED - len(runs), changed * FEWEST_UNCHANGED)
        sentence = f"Not enough data. {figures} About {counted(more, 'more culture')} should tell."
        return Finding(3, "changed", UNKNOWN, sentence, **sized("share", share), more_cultures=more)
    sentence = f"No change in the group is shown. {figures}"
    return Finding(3, "changed", "no", sentence, **sized("share", share))


def _periods(scores: Scores, measure: Measure) -> list[Sample] | None:
    """Early play and late play. Balls in a row are alike, so each is taken in equal pieces."""
    found = []
    for span in scores.periods:
        means, counts = scores.series[measure].binned(np.linspace(*span, PIECES + 1))
        if not counts.any():
            return None
        found.append(Sample.of(ratio_by_unit(np.nan_to_num(means) * counts, counts).tolist()))
    return found


def early_and_late(members: Iterable[Member], measure: Measure) -> dict[str, Floats]:
    """By culture, the measure in both periods."""
    found = defaultdict(list)
    for member in members:
        if periods := _periods(member.scores, measure):
            found[member.culture].append([period.mean for period in periods])
    return {culture: np.mean(values, axis=0) for culture, values in found.items()}


def _unit_of_gains(periods: Sequence[Floats], measure: Measure) -> tuple[str, float]:
    """Its name, and the factor that brings a gain in the measure to it.

    One culture's hits per rally has no upper bound, and a single long rally would swamp a group.
    So gains are taken in the share of balls, and converted at the group's mean shares.
    """
    if measure == "hit_rate" and periods and (means := np.mean(periods, 0)).max() <= MOST_HIT:
        return RALLY, float(1 / np.prod(1 - means))
    return measure, 1


def play_gain(members: Sequence[Member]) -> Finding | None:
    """Of sessions whose software was frozen."""
    measure, scores = usual_measure([member.scores for member in members]), members[0].scores
    cultures = list(early_and_late(members, measure).values())
    unit, factor = _unit_of_gains(cultures, measure)
    if len(cultures) > 1:
        sample = Sample.of([factor * float(late - early) for early, late in cultures])
    elif len(members) == 1 and (periods := _periods(scores, measure)):
        early, late = periods
        spread = hypot(early.spread, late.spread)
        sample = Sample(PIECES, factor * (late.mean - early.mean), factor * spread)
    else:
        return None
    if not sample.spread:
        return None
    gain, ((_, first), (start, end)) = sample.interval, scores.periods
    sentence = (
        f"With the software frozen, {_NAMES[unit]} moved by {in_words(gain, unit)} from the "
        f"first {first:.3g} minutes to the last {end - start:.3g}. Drift, fatigue and a decoder's "
        "running mean move it too."
    )
    return Finding(3, "play_gain", "measured", sentence, **sized(unit, gain))


def by_play(
    in_context: Mapping[str, Floats], replayed: Mapping[str, Floats], measure: Measure
) -> Finding:
    """Each side is from `early_and_late`."""
    unit, factor = _unit_of_gains([*in_context.values(), *replayed.values()], measure)
    ours, theirs = (
        {culture: factor * float(late - early) for culture, (early, late) in side.items()}
        for side in (in_context, replayed)
    )
    return by_feedback(ours, theirs, unit)


def _lead(found: Comparison, measure: str) -> tuple[Interval, str] | None:
    if found.difference is None or found.low is None or found.high is None:
        return None
    lead = Interval(effect=found.difference, low=found.low, high=found.high)
    what = f"gain in {_NAMES[measure]}" if measure in _NAMES else "change in the responses"
    each = "that had both" if found.paired else "in the smaller group"
    return lead, (
        f"The {what} under feedback in context, less that under the same feedback replayed, was "
        f"{in_words(lead, measure)}, with {counted(found.cultures, 'culture')} {each}."
    )


def moved_by_feedback(in_context: ByCulture, replayed: ByCulture) -> Iterator[Finding]:
    if told := _lead(compare(in_context, replayed), "share"):
        yield Finding(3, "moved_by_feedback", "measured", told[1], **sized("share", told[0]))


def by_feedback(in_context: ByCulture, replayed: ByCulture, measure: str) -> Finding:
    """From each culture's gain in play, or how far its responses moved, under either feedback."""
    name, found = "changed_by_feedback", compare(in_context, replayed, SMALLEST_GAINS.get(measure))
    if not (told := _lead(found, measure)):
        more = max(1, 2 - found.cultures)
        sentence = (
            "Not enough data on the cause. It takes a group: feedback in context on some days or "
            "cultures, and on others --set feedback.replay_from=DIR. Here "
            f"{counted(len(in_context), 'culture')} had the first and {len(replayed)} the second. "
            "An interval needs two of each, and a small effect some dozens."
        )
        return Finding(3, name, UNKNOWN, sentence, more_cultures=more)
    lead, figures = told
    size, smallest = sized(measure, lead), SMALLEST_GAINS.get(measure, 0)
    if lead.low * lead.high > 0:
        claim = (
            "Feedback in context changed the cultures more than replayed feedback did."
            if lead.low > 0
            else "The two differ, but it is replayed feedback that did more."
        )
        return Finding(3, name, "yes", f"{claim} {figures}", **size)
    if lead.high < smallest:
        sentence = f"Feedback in context added under {shown(smallest, measure, True)}. {figures}"
        return Finding(3, name, "no", sentence, **size)
    more = max(1, (found.cultures_needed or MAX_CULTURES) - found.cultures)
    sentence = (
        f"Not enough data on the cause. {figures} Finding {shown(found.effect, measure, True)} "
        f"takes about {counted(more, 'more culture')}{' in each group' * (not found.paired)}."
    )
    return Finding(3, name, UNKNOWN, sentence, **size, more_cultures=more)
