"""The session's side of the DOOM process: finds the files, and never waits without a limit."""

import os
import signal
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bioloop.errors import Fault, InputError
from bioloop.games.doom.settings import DoomSettings
from bioloop.games.doom.view import Sight
from bioloop.worker import ChannelClosed, Worker

_START_PATIENCE_S = 60


def scenario_files(settings: DoomSettings) -> list[Path]:
    """Raises `InputError` for a missing extra, scenario or WAD."""
    package = find_spec("vizdoom")
    if not (package and package.origin):
        raise InputError("DOOM needs ViZDoom: pip install 'bioloop[doom]'")
    stock = {path.stem: path for path in Path(package.origin).parent.glob("scenarios/*.cfg")}
    for key, wad in (("wad", settings.wad), ("iwad", settings.iwad)):
        if wad and not Path(wad).is_file():
            raise InputError(f"doom.{key} is {wad}, which does not exist")
    files = []
    for name in (settings.scenario, *settings.curriculum):
        path = stock.get(name.lower().removesuffix(".cfg"), Path(name).absolute())
        if not (path.is_file() and path.suffix.lower() == ".cfg"):
            raise InputError(
                f"the DOOM scenario {name} is neither a .cfg file nor one of ViZDoom's: "
                f"{', '.join(sorted(stock))}"
            )
        files.append(path)
    return files


class Engines:
    """One for each scenario, all started at once, so that moving on costs no tick."""

    def __init__(self, settings: DoomSettings, downsample: int, more_buttons: list[str]) -> None:
        job: dict[str, Any] = settings.model_dump(include={"wad", "iwad", "monsters"}) | {
            "scenarios": [str(path) for path in scenario_files(settings)],
            "screen": settings.screen_resolution if downsample else "160x120",
            "downsample": downsample,
            "more_buttons": more_buttons,
        }
        self._patience_s = settings.patience_s
        self._picture: dict[str, Any] = {}
        self._pictured = False
        self._folder = tempfile.TemporaryDirectory(prefix="doom-", ignore_cleanup_errors=True)
        self._worker = Worker("bioloop.games.doom.host")
        try:
            started = self._ask(job | {"folder": self._folder.name}, _START_PATIENCE_S)
        except Fault as fault:
            raise InputError(f"cannot start {', '.join(job['scenarios'])}: {fault}") from None
        self.buttons: list[list[str]] = [one["buttons"] for one in started["scenarios"]]
        self.wads: list[str] = [one["wad"] for one in started["scenarios"]]

    def restart(self, stage: int, seed: int) -> Sight:
        return self._sight(stage, seed, [], 0)

    def step(self, stage: int, buttons: list[float], tics: int) -> Sight:
        return self._sight(stage, None, buttons, tics)

    def picture(self) -> dict[str, Any]:
        """The last that was fetched. The next comes with the next step, so this never waits."""
        self._pictured = True
        return self._picture

    def close(self) -> None:
        if self._worker.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._worker.process.pid, signal.SIGKILL)
            self._worker.end(patience_s=5)
        self._folder.cleanup()

    def _sight(self, *request: object) -> Sight:
        sight, picture = self._ask([*request, self._pictured], self._patience_s)
        self._picture, self._pictured = picture or self._picture, False
        return Sight(*sight)

    def _ask(self, message: object, patience_s: float) -> Any:
        try:
            self._worker.post(message, wait=True)
            answer = self._worker.take(patience_s) or {"error": f"no answer in {patience_s:g} s"}
        except ChannelClosed as closed:
            answer = {"error": str(closed)}
        if isinstance(answer, dict) and "error" in answer:
            self.close()
            raise Fault(f"the DOOM process failed: {answer['error']}")
        return answer
