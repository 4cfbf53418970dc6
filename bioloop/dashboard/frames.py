"""What the loop knows that the record does not: the game's picture, and the networks' buffers."""

from typing import Any

from bioloop.games.pong.agent import ACTION_NAMES
from bioloop.loop.tick import Loop


def frame_of(loop: Loop) -> dict[str, Any]:
    """Copies only. All arithmetic is left to the server."""
    runtime, guest = loop.player.runtime, loop.interventions.guest
    return {
        "time_s": time_s_of(loop),
        "scene": loop.match.scene(),
        "guest": guest and guest.standing(),
        "action": loop.action,
        "version": loop.weights_version,
        "observation": runtime.encoder.input.tobytes(),
        "frequencies_hz": loop.stimulus.frequencies_hz.tobytes(),
        "amplitudes_ua": loop.stimulus.amplitudes_ua.tobytes(),
        "counts": loop.counts.tobytes(),
        "features": runtime.decoder.input.tobytes(),
        "logits": runtime.decoder.output.tobytes(),
    }


def time_s_of(loop: Loop) -> float:
    return (loop.pacer.time_us - loop.pacer.recorder.origin_us) / 1e6


def action_names(loop: Loop) -> list[str]:
    if loop.interventions.guest:
        return list(ACTION_NAMES[: len(loop.player.runtime.decoder.output)])
    return list(loop.match.env.get_wrapper_attr("action_names"))
