"""Puts the three questions to stored controls. Nothing here stimulates."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import sqrt
from pathlib import Path
from statistics import fmean

from bioloop.record.session import Session
from bioloop.studies.controls import change_answers as change
from bioloop.studies.controls import play_answers as play
from bioloop.studies.controls.contrasts import Contrasts
from bioloop.studies.controls.findings import Answers, Finding, Sample
from bioloop.studies.controls.stored import Interval, Run, Volleys, load_runs
from bioloop.studies.gathering import REPLAYED, by_treatment
from bioloop.studies.groups import Member
from bioloop.studies.methods import (
    counted,
    gave_feedback,
    own_software,
    replayed_source,
    trained_networks,
)
from bioloop.studies.scores import Measure, usual_measure

Runs = Mapping[Path, Sequence[Run]]
# Sessions count as equally long within this factor.
SAME_LENGTH = 1.1


def answer(members: Sequence[Member], measure: Measure | None = None) -> list[Answers]:
    """One for each treatment. Sessions with replayed feedback join those that they control for."""
    runs = {member.directory: load_runs(member.directory) for member in members}
    groups = by_treatment(members, apart_from=REPLAYED)
    return [answer_for(name, group, runs, measure) for name, group in groups.items()]


def answer_for(
    name: str, members: Sequence[Member], runs: Runs, measure: Measure | None = None
) -> Answers:
    by_culture = defaultdict[str, list[Run]](list)
    for member in members:
        by_culture[member.culture] += runs[member.directory]
    every = [run for own in by_culture.values() for run in own]
    sessions = [Session(member.directory) for member in members]
    trained = next(filter(None, map(trained_networks, sessions)), [])
    own = own_software(sessions[0])
    measure = measure or usual_measure([member.scores for member in members])
    found = Contrasts.of(by_culture, measure)
    frozen = not own and not any(member.facts["updates"] for member in members)
    findings = [
        play.carries_signal(found, any(run.artifacts_leak for run in every)),
        *play.direct_spikes(found),
        _relay(list(by_culture.values())),
        play.training_matters(found, trained, own),
        *play.stimulus_fixes_action(found),
        _changed(list(by_culture.values())),
        *_cause(members, runs, frozen, gave_feedback(sessions[0].manifest)),
    ]
    caveats = [*_caveats(members, runs), *_design_caveats(members, sessions)]
    controlled = bool(every) or any(member.facts["replayed_feedback"] for member in members)
    return Answers(name, len(by_culture), len(members), findings, found.rows(), caveats, controlled)


def _pooled(intervals: Sequence[Interval]) -> Interval:
    """Of equally long runs on one culture."""
    effect = fmean(each.effect for each in intervals)
    margin = sqrt(sum((each.high - each.effect) ** 2 for each in intervals)) / len(intervals)
    return Interval(effect=effect, low=effect - margin, high=effect + margin)


def _relay(cultures: Sequence[Sequence[Run]]) -> Finding:
    measured = [[run.volleys for run in runs if run.volleys] for runs in cultures]
    pooled = [
        Volleys(
            early=_pooled([volleys.early for volleys in own]),
            late=_pooled([volleys.late for volleys in own]),
            bursts=any(volleys.bursts for volleys in own),
        )
        for own in filter(None, measured)
    ]
    if len(cultures) == 1 or len(pooled) < 2:
        return play.mere_relay(pooled[0] if pooled and len(cultures) == 1 else None, None)
    early = Sample.of([volleys.early.effect for volleys in pooled]).interval
    late = Sample.of([volleys.late.effect for volleys in pooled]).interval
    bursts = 2 * sum(volleys.bursts for volleys in pooled) > len(pooled)
    return play.mere_relay(Volleys(early=early, late=late, bursts=bursts), len(pooled))


def _changed(cultures: Sequence[Sequence[Run]]) -> Finding:
    if len(cultures) == 1:
        return change.one_changed(cultures[0])
    return change.many_changed(list(filter(None, map(change.first_comparison, cultures))))


def _is_clean(member: Member) -> bool:
    return member.facts["stop_reason"] == "completed" and not member.facts["changed_by_hand"]


def _cause(members: Sequence[Member], runs: Runs, frozen: bool, fed: bool) -> Iterator[Finding]:
    """One test gives the verdict: of play if the software was frozen, and else of the probes."""
    clean = list(filter(_is_clean, members))
    sides = [[m for m in clean if m.facts["replayed_feedback"] == side] for side in (False, True)]
    moved = [_moved(side, runs) for side in sides]
    if frozen and clean and (gain := change.play_gain(sides[0] or sides[1])):
        yield gain
    if not fed:
        yield Finding(
            3, "changed_by_feedback", "no", "No feedback was given, so it caused nothing."
        )
    elif frozen and clean:
        measure = usual_measure([member.scores for member in clean])
        in_context, replayed = (change.early_and_late(side, measure) for side in sides)
        yield change.by_play(in_context, replayed, measure)
        yield from change.moved_by_feedback(*moved)
    else:
        yield change.by_feedback(moved[0], moved[1], "share")


def _moved(members: Sequence[Member], runs: Runs) -> dict[str, float]:
    found = defaultdict(list)
    for member in members:
        if (run := change.first_comparison(runs[member.directory])) and run.change:
            found[member.culture].append(run.change.moved)
    return {culture: fmean(values) for culture, values in found.items()}


def _caveats(members: Sequence[Member], runs: Runs) -> Iterator[str]:
    for member in members:
        whose = f"{member.directory.absolute().name}: " * (len(members) > 1)
        for run in runs[member.directory]:
            if run.stop_reason != "completed":
                yield f"{whose}A run of the controls ended early: {run.stop_detail}."
        if (count := len(runs[member.directory])) > 1:
            yield (
                f"{whose}{count} runs are pooled. If one was added because of an earlier answer, "
                "a false yes is more likely than the intervals say."
            )
        own = dict.fromkeys(text for run in runs[member.directory] for text in run.caveats)
        yield from (whose + text for text in own)
    if lacking := sum(not runs[member.directory] for member in members):
        yield f"No controls were run after {lacking} of {counted(len(members), 'session')}."
    if unclean := sum(not _is_clean(member) for member in members):
        yield (
            f"Gains and their cause leave out {counted(unclean, 'session')} that ended early or "
            "that the operator interfered with."
        )
    if members[0].facts["simulated"]:
        yield "Not on a live culture: this describes a model or a recording."


def _design_caveats(members: Sequence[Member], sessions: Sequence[Session]) -> Iterator[str]:
    kinds = defaultdict[str, list[bool]](list)
    for index in sorted(range(len(members)), key=lambda each: sessions[each].manifest["started"]):
        kinds[members[index].culture].append(members[index].facts["replayed_feedback"])
    if len({kind for own in kinds.values() for kind in own}) < 2:
        return
    both = [own for own in kinds.values() if len(set(own)) > 1]
    if len(both) > 1 and len({own[0] for own in both}) == 1:
        yield (
            "Every culture had the two kinds of feedback in the same order, so an effect of the "
            "day cannot be told from one of feedback. Swap the order in half of them."
        )
    sources = [source for one in sessions if (source := replayed_source(one.manifest))]
    if len(set(sources)) < len(sources):
        yield (
            f"{len(sources)} sessions replay the feedback of {len(set(sources))}, so its amount, "
            "and not only its context, may differ between the two kinds. Give each its own source."
        )
    minutes = [member.scores.minutes for member in members]
    if max(minutes) > SAME_LENGTH * min(minutes):
        yield "The sessions differ in length, which alone can make their gains differ."
