"""A closed-loop controller that lets neurons on a multi-electrode array play a game."""

from importlib import import_module

__version__ = "0.1.0"

# Loaded on first use: `bioloop --help` and the device agent must not pay for torch.
_PUBLIC = {
    "run": "bioloop.session.run",
    "replay": "bioloop.session.replay",
    "calibrate": "bioloop.session.cultures",
    "open_array": "bioloop.session.arrays",
    "load_session": "bioloop.record.session",
    "analyze": "bioloop.analysis.analyze",
    "report": "bioloop.studies.report",
    "export_nwb": "bioloop.studies.nwb",
    "sweep": "bioloop.studies.sweep",
    "controls": "bioloop.studies.controls.command",
    "day": "bioloop.days.run",
    "Page": "bioloop.dashboard.page",
    "PPOConfig": "bioloop.policy.config",
    "Burst": "bioloop.feedback.settings",
    "InputError": "bioloop.errors",
    "Fault": "bioloop.errors",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> object:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'bioloop' has no attribute {name!r}")
    return getattr(import_module(_PUBLIC[name]), name)


def __dir__() -> list[str]:
    return sorted(_PUBLIC)
