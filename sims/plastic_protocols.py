"""Ways to teach a culture Pong by stimulation alone. In all of them, no software learns.

A protocol takes a dish's seed. It returns a function that gives one arm's options for
`bioloop.run`, from the session whose feedback that arm replays, if there is one.
"""

from functools import partial

import numpy as np

import bioloop

AMPLITUDE_UA = 2.5
BRIEF_CALIBRATION = {"calibration.search_s": 20, "calibration.twin_probes_s": 10}
BALL_Y, PADDLE_Y = 1, 4


def replaying(source):
    return {"feedback.replay_from": str(source.directory)} if source else {}


def calibrated(seed, **settings):
    """On a copy of the dish, so that every arm uses the same electrodes."""
    settings = {"calibration": settings | {"force": True}}
    return bioloop.calibrate(f"sim:mature:{seed}", fast=True, settings=settings)


def named(calibration, encoding=None, readout=None):
    wiring = calibration.wiring
    encoding, readout = encoding or wiring.encoding, readout or wiring.readout
    spare = max(set(calibration.geometry.usable) - {*encoding, *readout})
    return BRIEF_CALIBRATION | {
        "stimulation.encoding_electrodes": list(encoding),
        "stimulation.readout_electrodes": list(readout),
        "stimulation.feedback_electrodes": [spare],
        "stimulation.blank_ms": wiring.blank_us / 1000,
        "stimulation.max_amplitude_ua": AMPLITUDE_UA,
    }


def dishbrain(seed, condition="stimulus"):
    settings = named(calibrated(seed, encoding_sites=8)) | {"condition": condition}
    return lambda source: {"settings": settings | replaying(source)}


def ball_is_below(observation):
    return bool(observation[BALL_Y] > observation[PADDLE_Y])


def avoidance(seed, sites=4, relief_ticks=10):
    """Pulses for the ball's side go on until the paddle turns toward it, then stop for a while."""
    settings = named(calibrated(seed, encoding_sites=sites)) | {
        "tick_hz": 50,
        "stimulation.max_frequency_hz": 50,
        "feedback.enabled": False,
    }

    def options(source):
        if source:
            pulsed = np.array(source.ticks["frequency_hz"].to_pylist()).any(axis=1)
            script = iter(np.roll(pulsed, len(pulsed) // 2).tolist())
        paddle_before, relief = 0.0, 0

        def encode(observation, layout):
            nonlocal paddle_before, relief
            below, moved = ball_is_below(observation), observation[PADDLE_Y] - paddle_before
            paddle_before, relief = observation[PADDLE_Y], max(relief - 1, 0)
            if moved and (moved > 0) == below:
                relief = relief_ticks
            on = next(script) if source else not relief
            return 50.0 * on * (np.arange(len(layout.encoding)) % 2 == below), AMPLITUDE_UA

        return {"settings": settings, "encoder": encode}

    return options


def pairing(seed, sources=3, teachers=6, pulses=64, lag_ms=13, rate_hz=16, steady=False):
    """After a miss, each side's sensory sites are pulsed just before sites that fire its region.

    The regions are electrodes that the sensory sites do not reach to begin with. With `steady`,
    the paddle stays put while neither region fires.
    """
    calibration = calibrated(seed, search_s=300)
    links = np.zeros((calibration.geometry.count,) * 2)
    for site in calibration.sites:
        links[site.electrode, list(site.targets)] = list(site.targets.values())
    sensory = np.argsort(-links.sum(axis=1))[: 2 * sources].tolist()
    links[:, links[sensory].max(axis=0) > 0] = links[sensory] = links[:, sensory] = 0
    teaching, motor = [], []
    while len(motor) < 2 * teachers and links.any():
        site, target = map(int, np.unravel_index(links.argmax(), links.shape))
        teaching.append(site)
        motor.append(target)
        links[[site, target]] = links[:, [site, target]] = 0
    lessons = [
        bioloop.Burst(
            frequency_hz=rate_hz,
            pulses=pulses,
            amplitude_ua=AMPLITUDE_UA,
            electrodes=sensory[side::2],
            followers=teaching[side::2],
            lag_ms=lag_ms,
        )
        for side in (0, 1)
    ]
    settings = named(calibration, sensory + teaching, motor) | {
        "tick_hz": 16,
        "stimulation.max_frequency_hz": 16,
        "fixed.regions": [motor[0::2], motor[1::2]],
    }
    if steady:
        settings |= {"pong.actions": 3, "fixed.tie_action": 2, "pong.paddle_speed": 2}
    codes = [15.9 * np.isin(sensory + teaching, sensory[side::2]) for side in (0, 1)]
    return lambda source: {
        "settings": settings | replaying(source),
        "encoder": lambda observation, _: (codes[ball_is_below(observation)], AMPLITUDE_UA),
        "feedback": lambda moment: lessons if "miss" in moment.events else None,
    }


PROTOCOLS = {
    "stimulus": dishbrain,
    "silent": partial(dishbrain, condition="silent"),
    "no_feedback": partial(dishbrain, condition="no_feedback"),
    "rest": partial(dishbrain, condition="rest"),
    "avoidance": avoidance,
    "avoidance_brief": partial(avoidance, relief_ticks=3),
    "avoidance_long": partial(avoidance, sites=8, relief_ticks=50),
    "pairing": pairing,
    "pairing_slow": partial(pairing, pulses=32, rate_hz=8),
    "pairing_steady": partial(pairing, steady=True),
    "pairing_narrow": partial(pairing, sources=2, teachers=3),
}
