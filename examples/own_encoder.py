"""Your own encoder: a function from the observation to each site's Hz and µA."""

import numpy as np

import bioloop


def above_or_below(observation, layout):
    """Even sites fire while the ball is below the paddle, and odd ones while it is above."""
    below = observation[1] > observation[4]
    even = np.arange(len(layout.encoding)) % 2 == 0
    return np.where(even == below, 20, 0), layout.max_amplitudes_ua


# The decoder is still a network, and learns as play goes.
summary = bioloop.run("pong", encoder=above_or_below, minutes=2, seed=1, fast=True)
print(f"{summary.pulses} pulses, {summary.updates} updates of the decoder")
print("the replay matches:", bioloop.replay(summary.directory, encoder=above_or_below).matches)
