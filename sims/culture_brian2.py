"""The same dish in Brian2, compiled to standalone C++. `culture_speed.py --brian2` runs this.

It takes the culture's own synapses and constants, and restates the dynamics in Brian2's terms.
Stimulation and plasticity are left out.
"""

import os
import tempfile

import brian2 as b2
import numpy as np

from bioloop.culture import kernel

CELLS = """
dv/dt = clip(fast + slow - v / membrane - v * int(v >= 1 and t <= blocked_until), -1 - v, inf) / ms : 1
dfast/dt = -fast / (fast_ms * ms) : 1
dslow/dt = -slow / (slow_ms * ms) : 1
ready : 1
reserve : 1
strength : 1
fired_at : second
blocked_until : second
next_kick : second
excitatory : 1 (constant)
hub : 1 (constant)
"""  # noqa: E501
SPIKE = """
v = 0
ready = 1 - (1 - ready) * exp((fired_at - t) / (refill_ms * ms))
reserve = 1 - (1 - reserve) * exp((fired_at - t) / (recovery_ms * ms))
strength = ready * reserve * (1 + hub * hub_strength * clip(slow, 0, inf))
ready *= 1 - excitatory * release
reserve *= 1 - excitatory * depletion
slow -= adaptation
fired_at = t
blocked_until = t + refractory + (rand() - 0.5) * ms
"""
KICK = "v -= kick * log(1 - rand()); next_kick -= log(1 - rand()) / kick_rate"
SYNAPSE = "fast_post += w * strength_pre; slow_post += w_slow * strength_pre"
PLATEAU = "slow_post += plateau * int(rand() > exp((fired_at_post - t) / (priming_ms * ms)))"


def plateau_attempts(body, hubs, duration_s, random):
    """Which hub tries to fire a train, and in which millisecond."""
    keep, excitement, rates_hz = np.exp(-1 / kernel.EXCITEMENT_S), 0.0, []
    for _ in range(duration_s):
        excitement = keep * excitement + random.uniform(-0.5, 0.5) * (12 * (1 - keep**2)) ** 0.5
        mood = body.restlessness * (excitement - body.restlessness / 2)
        rates_hz.append(body.plateau_hz * np.exp(mood))
    steps = np.flatnonzero(random.random(1000 * duration_s) < np.repeat(rates_hz, 1000) / 1000)
    return random.integers(len(hubs), size=len(steps)), steps


def simulate(dish, duration_s, seed):
    """Every spike's time in seconds and its cell, and the CPU seconds taken without compiling."""
    body, network = dish.body, dish.network
    count, per_cell = network.targets.shape
    b2.BrianLogger.log_level_error()
    b2.set_device("cpp_standalone", build_on_run=False)
    b2.prefs.core.default_float_dtype = np.float32
    b2.prefs.devices.cpp_standalone.extra_make_args_unix = []
    b2.defaultclock.dt = b2.ms
    b2.seed(seed)
    constants = body._asdict() | {
        "membrane": kernel.MEMBRANE_MS,
        "fast_ms": kernel.FAST_MS,
        "slow_ms": kernel.SLOW_MS,
        "refractory": kernel.REFRACTORY_US * b2.us,
        "kick": float(network.kicks.mean()),
        "kick_rate": body.kicks_per_step / count / b2.ms,
    }
    cells = b2.NeuronGroup(
        count,
        CELLS,
        threshold="v >= 1 and t >= blocked_until",
        reset=SPIKE,
        events={"kicked": "t >= next_kick"},
        method="euler",
    )
    cells.run_on_event("kicked", KICK, when="end")
    cells.ready, cells.reserve, cells.fired_at = 1, 1, -100 * b2.second
    cells.excitatory, cells.hub = ~network.inhibitory, network.is_hub

    inhibitory = np.repeat(network.inhibitory, per_cell)
    weights = np.where(inhibitory, -1, 1) * network.grown_weights.ravel()
    slow_share = np.where(inhibitory, body.slow_inhibition, body.slow_excitation)
    synapses = b2.Synapses(cells, cells, "w : 1\nw_slow : 1", on_pre=SYNAPSE)
    synapses.connect(i=np.repeat(np.arange(count), per_cell), j=network.targets.ravel())
    synapses.w, synapses.w_slow = weights, weights * slow_share * kernel.FAST_MS / kernel.SLOW_MS
    # Brian2 delivers at the end of a step, so a delay of 0 is the kernel's delay of 1.
    synapses.delay = (network.arrivals.ravel() // (2 * count) - 1.0) * b2.ms
    synapses.pre.when = "after_resets"

    hubs, steps = plateau_attempts(body, network.hubs, duration_s, np.random.default_rng(seed))
    attempts = b2.SpikeGeneratorGroup(len(network.hubs), hubs, steps * b2.ms)
    plateaus = b2.Synapses(attempts, cells, on_pre=PLATEAU)
    plateaus.connect(i=np.arange(len(network.hubs)), j=network.hubs)

    spikes = b2.SpikeMonitor(cells)
    model = b2.Network(cells, synapses, attempts, plateaus, spikes)
    model.run(duration_s * b2.second, namespace=constants)
    with tempfile.TemporaryDirectory() as folder:
        b2.device.build(directory=folder, run=False)
        start_s = os.times().children_user
        b2.device.run(with_output=False)
        taken_s = os.times().children_user - start_s
        return np.array(spikes.t_, float), np.array(spikes.i), taken_s
