"""What one run of the controls measured, as it is kept inside the session's folder."""

from pathlib import Path

from bioloop.calibration.profile import read_stored, write_stored
from bioloop.calibration.results import Stored

FOLDER, RESULTS = "controls", "controls.json"


class Interval(Stored):
    effect: float
    low: float
    high: float


class Block(Stored):
    round: int
    arm: str
    minutes: float
    hits: int
    misses: int
    episodes: int
    """Begun, so the last is unfinished."""
    score: float
    reward: float
    decoded: int
    """Ticks. The next two count those whose action was foretold, in intact blocks only."""
    foretold: int = 0
    guessed: int = 0


class Volleys(Stored):
    """Extra readout spikes after a pulse on all encoding sites at once."""

    early: Interval
    late: Interval
    bursts: bool
    """Whether the dish fired in network bursts between them, which takes synapses too."""


class Change(Stored):
    """Two sets of probes compared, link by link. A link is one site heard on one electrode."""

    hours: float
    links: int
    site: int
    electrode: int
    """With `site`, the link that most clearly moved."""
    before: float
    after: float
    beyond_drift: Interval
    """Spikes a pulse. The interval holds for all links together."""
    moved: float
    """The squared change of all links, less that due to noise, as a share of their squares."""


class Run(Stored):
    started: str
    seed: int
    stop_reason: str
    stop_detail: str
    minutes: float
    blocks: tuple[Block, ...] = ()
    volleys: Volleys | None = None
    change: Change | None = None
    """From before the session to this run."""
    at_rest: Change | None = None
    """Between two earlier sets of probes with no play between them."""
    no_change_because: str = ""
    artifacts_leak: bool = False
    caveats: tuple[str, ...] = ()


def run_folders(session: Path) -> list[Path]:
    """Oldest first, with any that was killed before it had results."""
    folders = [path for path in (session / FOLDER).glob("[0-9]*") if path.name.isdecimal()]
    return sorted(folders, key=lambda path: int(path.name))


def next_folder(session: Path) -> Path:
    earlier = run_folders(session)
    return session / FOLDER / str(int(earlier[-1].name) + 1 if earlier else 1)


def load_runs(session: Path) -> list[Run]:
    paths = [folder / RESULTS for folder in run_folders(session)]
    return [read_stored(Run, path) for path in paths if path.exists()]


def save_run(run: Run, folder: Path) -> None:
    write_stored(folder / RESULTS, run)
