"""A session in words, from its record: what was done, and what it can show about who learned."""

from dataclasses import dataclass
from typing import Any

from bioloop.record.session import Session

_ABLATIONS = {
    "zero": "zeros",
    "random": "random numbers",
    "shuffled": "the counts of a random earlier tick",
}
_PRETRAINING = {"teacher": "to imitate a teacher", "reward": "on the game's reward"}
_WITHOUT_SIGNAL = {
    "unresponsive": "This simulated dish ignores pulses",
    "empty": "This simulated dish has no cells",
}
_NO_FEEDBACK = "No feedback was given."
_INTERFERENCE = {
    "strength": "pulses' strength",
    "paddle": "opponent",
    "physics": "game's physics",
}


@dataclass(frozen=True)
class Reading:
    """What a score may be credited to."""

    headline: str
    points: tuple[str, ...]


def game_of(settings: dict[str, Any]) -> str:
    if settings["game"] == "doom":
        return f"DOOM ({settings['doom']['scenario']})"
    if settings["game"] == "gym":
        return str(settings["gym"]["id"])
    return "Pong" if settings["game"] == "pong" else "a game given from Python"


def dish_of(session: Session) -> str:
    array = session.manifest["array"]["name"]
    if array.lower().startswith("replay:"):
        return "a replayed recording"
    return "a simulated culture" if session.manifest["simulated"] else "a live culture"


def who_learned(session: Session) -> Reading:
    manifest = session.manifest
    trained, controls = _training(session), _controls(session)
    points = [*controls, *trained]
    if not trained:
        points.append("The encoder and the decoder were not trained, before or during play.")
    if controls:
        headline = "This is a control, not a test of learning."
        points.append("Compare its score with that of the same session without this alteration.")
    elif trained:
        headline = "The software was trained. The score does not show that the culture learned."
    else:
        headline = "No software was trained. That alone does not show that the culture learned."
    if not controls:
        points.append(
            "Only controls can show that play depends on the culture, or that feedback changed "
            "it. Scores also move with drift and fatigue."
        )
    if manifest["settings"]["ppo"]["center_spike_features"] and _is_network(manifest, "decoder"):
        points.append("The decoder's running mean of counts adapts even while weights are fixed.")
    if dish_of(session) == "a simulated culture":
        points.append("The culture is simulated: this describes the model, not living cells.")
    return Reading(headline, tuple(points))


def methods(session: Session) -> str:
    manifest, geometry = session.manifest, session.geometry
    settings, wiring, limits = manifest["settings"], manifest["wiring"], manifest["limits"]
    clock = "virtual" if manifest["array"]["virtual_time"] else "real"
    contacts = f" ({geometry.material}, {geometry.area_um2:g} µm²)" if geometry.area_um2 else ""
    sentences = [
        f"{dish_of(session).capitalize()} on an array of {geometry.count} electrodes{contacts} "
        f"played {game_of(settings)}{_opponent(settings)} for "
        f"{session.tick_count * manifest['period_us'] / 60e6:.4g} min of {clock} time, "
        f"at {1e6 / manifest['period_us']:.4g} ticks a second, with "
        f"{manifest['lead_us'] / 1000:g} ms from the end of a count to the next pulses.",
        *_sensory(manifest),
        f"Threshold crossings on {len(wiring['readout'])} other electrodes were counted from "
        f"{wiring['blank_us'] / 1000:g} to {wiring['count_until_us'] / 1000:g} ms into each "
        f"{wiring['slot_us'] / 1000:g} ms slot, whether or not it held a pulse, and "
        f"{_decoder(manifest)} chose among {manifest['game_sizes']['actions']} actions.",
        *_controls(session),
        *_feedback(manifest),
        *(_training(session) or ["Neither encoder nor decoder was trained."]),
        f"Stimulation was limited to {limits['amplitude_ua']:g} µA and "
        f"{limits['charge_per_phase_nc']:g} nC a phase, {limits['dose_per_minute_nc']:g} nC a "
        f"minute on an electrode, and {limits['daily_minutes']:g} minutes a day.",
    ]
    if condition := settings.get("condition"):
        sentences.append(f"This was condition {condition} of the {manifest['preset']} preset.")
    if changed := interference(session):
        sentences.append(f"The operator changed the {' and '.join(changed)} during play.")
    if (days := len(session.recorded_spans_s)) > 1:
        sentences.append(f"Play was spread over {days} simulated days, with a day's rest between.")
    sentences.append(f"The software was bioloop {manifest['versions']['bioloop']}.")
    return " ".join(sentences)


def _is_network(manifest: dict[str, Any], part: str) -> bool:
    return bool(manifest["settings"]["fixed"][part] == "off")


def _controls(session: Session) -> list[str]:
    manifest, found = session.manifest, []
    if fed := _ABLATIONS.get(manifest["settings"]["ppo"]["decoder_ablation_mode"]):
        found.append(f"The decoder was given {fed} in place of the culture's response.")
    if replayed_source(manifest):
        found.append("Feedback answered the events of another session, and not this game's.")
    if manifest["settings"]["fixed"]["encoder"] == "silent":
        found.append("No sensory pulses were sent, so the culture was told nothing of the game.")
    if manifest["control"]:
        found.append(
            f"The dish played with the calibration and any weights of culture "
            f"{manifest['control']}."
        )
    driver, _, rest = manifest["array"]["name"].lower().partition(":")
    kind = rest.partition(":")[0] if driver == "sim" else ""
    if driver == "replay":
        found.append("The spikes came from a recording, which cannot respond to pulses.")
    elif kind in _WITHOUT_SIGNAL:
        found.append(f"{_WITHOUT_SIGNAL[kind]}, so it cannot carry the game to the decoder.")
    elif kind == "blocked":
        found.append("This simulated dish has no working synapses, so it can only relay pulses.")
    return found


def trained_networks(session: Session) -> list[str]:
    """Of encoder and decoder, those that were trained before or during play, or may have been."""
    manifest = session.manifest
    ppo, origin = manifest["settings"]["ppo"], manifest["pretraining"]
    if not ("from" in origin or origin["method"] != "off" or session.events_of("update").num_rows):
        return []
    trainable = {"encoder": ppo["encoder_trainable"], "decoder": not ppo["decoder_freeze_weights"]}
    return [part for part in trainable if trainable[part] and _is_network(manifest, part)]


def own_software(session: Session) -> list[str]:
    return [part for part in ("encoder", "decoder") if part in session.manifest["own_parts"]]


def has_earlier_weights(manifest: dict[str, Any]) -> bool:
    networks = any(_is_network(manifest, part) for part in ("encoder", "decoder"))
    return networks and "from" in manifest["pretraining"]


def replayed_source(manifest: dict[str, Any]) -> str | None:
    """The session whose feedback this one replayed."""
    return manifest["settings"]["feedback"].get("replay_from") or None


def interference(record: Session) -> list[str]:
    """What the operator changed by hand while it ran."""
    kinds = record.events_of(*_INTERFERENCE)["kind"].to_pylist()
    return [name for kind, name in _INTERFERENCE.items() if kind in kinds]


def _training(session: Session) -> list[str]:
    manifest, found = session.manifest, []
    ppo, origin = manifest["settings"]["ppo"], manifest["pretraining"]
    parts = " and ".join(trained_networks(session))
    if has_earlier_weights(manifest):
        found.append("The weights came from an earlier session, with whatever training it had.")
    if origin["method"] != "off":
        aim = _PRETRAINING.get(origin["method"], f"by the method {origin['method']}")
        found.append(
            f"Before play, the software was trained {aim}, through a statistical model fitted to "
            "a culture's responses."
        )
    if updates := session.events_of("update").num_rows:
        found.append(
            f"During play, PPO updated the {parts} {counted(updates, 'time')} (every "
            f"{ppo['steps_per_update']} decoded ticks, discount {ppo['gamma']:g})."
        )
    elif found:
        found.append("The weights did not change during play.")
    if own := own_software(session):
        found.append(
            f"The record cannot say how your own {' and '.join(own)} was trained, so it counts "
            "as trained software."
        )
    return found


def _sensory(manifest: dict[str, Any]) -> list[str]:
    wiring, rule = manifest["wiring"], manifest["settings"]["fixed"]["encoder"]
    if rule == "silent":
        return []
    # A fixed code always gives a site its highest amplitude, and without a rate its highest rate.
    lows_ua = wiring["min_amplitudes_ua" if rule in ("off", "own") else "max_amplitudes_ua"]
    low_hz = manifest["max_frequency_hz" if rule == "place" else "min_frequency_hz"]
    return [
        f"{_encoder(manifest)} set biphasic, negative-first pulses ({wiring['phase_us']} µs a "
        f"phase, {_span(min(lows_ua), max(wiring['max_amplitudes_ua']))} µA, "
        f"{_span(low_hz, manifest['max_frequency_hz'])} Hz) on {len(wiring['encoding'])} "
        "electrodes."
    ]


def _span(low: float, high: float) -> str:
    return f"{low:g}" if low == high else f"{low:g}–{high:g}"


def _opponent(settings: dict[str, Any]) -> str:
    if settings["game"] != "pong":
        return ""
    name = settings["pong"]["opponent"]
    return f" against a {name}" if name in ("wall", "person") else f" against the opponent {name}"


def _encoder(manifest: dict[str, Any]) -> str:
    ppo, rule = manifest["settings"]["ppo"], manifest["settings"]["fixed"]["encoder"]
    if rule == "own":
        return f"The user's encoder {manifest['own_parts']['encoder']}"
    if rule != "off":
        return f"A fixed {rule.replace('_', ' and ')} code"
    sizes = manifest["game_sizes"]
    inputs = ["state"] * bool(ppo["encoder_use_scalars"] and sizes["scalars"])
    inputs += ["picture"] * any(sizes["frame"])
    return f"A neural network that read the game's {' and '.join(inputs)}"


def _decoder(manifest: dict[str, Any]) -> str:
    ppo, rule = manifest["settings"]["ppo"], manifest["settings"]["fixed"]["decoder"]
    if rule == "own":
        return f"the user's decoder {manifest['own_parts']['decoder']}"
    if rule != "off":
        blocks = manifest["settings"]["fixed"].get("counterbalanced")
        return f"a fixed comparison of two {'counterbalanced ' * bool(blocks)}regions"
    kind = "multilayer" if ppo["decoder_use_mlp"] else "linear"
    return f"a {kind} decoder {'without' if ppo['decoder_zero_bias'] else 'with'} bias"


def gave_feedback(manifest: dict[str, Any]) -> bool:
    return _feedback(manifest) != [_NO_FEEDBACK]


def _feedback(manifest: dict[str, Any]) -> list[str]:
    feedback, wiring = manifest["settings"]["feedback"], manifest["wiring"]
    # This trigger is the default, so it also stands in games that have no hits to answer.
    answers_balls = feedback["trigger"] == "hit_miss" and manifest["settings"]["game"] in (
        "pong",
        "own",
    )
    causes = {
        "reward": [f"rewards further than {feedback['reward_threshold']:g} from zero"],
        "event": [name for name, burst in feedback["events"].items() if burst["pulses"]],
        "own": ["what the user's own rule chose"],
    }.get(feedback["trigger"], []) + ["the end of each episode"] * feedback["episodes"]
    if not feedback["enabled"] or not (answers_balls or causes):
        return [_NO_FEEDBACK]
    found, quiet_ms = [], feedback.get("miss_quiet_ms", 0)
    if causes or feedback["hit_ms"] or feedback["miss_ms"]:
        found.append(
            "Feedback went to the encoding electrodes, each at up to its highest amplitude."
            if feedback.get("sites") == "encoding"
            else f"Feedback went to {counted(len(wiring['feedback']), 'further electrode')}, at "
            f"up to {wiring['feedback_amplitude_ua']:g} µA."
        )
    if answers_balls:
        hit = f"{feedback['hit_ms']:g} ms of pulses at {feedback['hit_hz']:g} Hz"
        miss = [
            f"{feedback['miss_ms']:g} ms of pulses at random times and sites, at a mean of "
            f"{feedback['miss_hz']:g} Hz"
        ] * bool(feedback["miss_ms"]) + [f"{quiet_ms:g} ms without pulses"] * bool(quiet_ms)
        found.append(
            f"A hit was followed by {hit if feedback['hit_ms'] else 'nothing'}, and a miss by "
            f"{', and then '.join(miss) or 'nothing'}."
        )
    if causes:
        scaled = ", scaled by surprise," * (
            feedback["surprise_scaling"] and feedback["trigger"] != "own"
        )
        found.append(f"Bursts{scaled} answered {', '.join(causes)}.")
    return found


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
