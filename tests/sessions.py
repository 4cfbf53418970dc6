"""Short sessions for tests."""

import numpy as np

import bioloop

# The shortest calibration that the settings allow.
BRIEF = {"calibration.baseline_s": 10, "calibration.search_s": 20, "calibration.twin_probes_s": 20}
UNTRAINED = BRIEF | {"pretrain.method": "off"}


def quick_run(minutes=0.5, settings=None, base=UNTRAINED, **options):
    """In virtual time, with no learner unless asked for."""
    options = {"array": "sim:mature:1", "seed": 1, "fast": True, "frozen": True} | options
    summary = bioloop.run(minutes=minutes, settings=base | (settings or {}), **options)
    return summary, bioloop.load_session(summary.directory)


def as_options(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


def column(table, name):
    return np.array(table[name].to_pylist())
