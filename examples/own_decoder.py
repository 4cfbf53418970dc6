"""Your own decoder: a function from each readout electrode's count to an action."""

import numpy as np

import bioloop


def centre_of_activity(counts, layout):
    """Move down if the spikes' mean position is past the middle of the readout."""
    y_um = layout.positions_um[list(layout.readout), 1]
    return int(counts @ (y_um - np.mean(y_um)) > 0)


# With a fixed encoder as well, no software learns.
settings = {"fixed.encoder": "place_rate"}
summary = bioloop.run(decoder=centre_of_activity, settings=settings, minutes=1, seed=1, fast=True)
print(f"{summary.hits} hits and {summary.misses} misses")
print("the replay matches:", bioloop.replay(summary.directory, decoder=centre_of_activity).matches)
