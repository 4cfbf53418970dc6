"""The process that holds ViZDoom's engines, one for each scenario, and answers `Engines`."""

import fcntl
import os
import select
import shutil
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import vizdoom

from bioloop.games.scene import image_scene
from bioloop.worker import Channel, ChannelClosed

_VARIABLES = (
    "KILLCOUNT", "HEALTH", "SELECTED_WEAPON_AMMO", "SELECTED_WEAPON", "ARMOR",
    "POSITION_X", "POSITION_Y", "ANGLE", "VELOCITY_X", "VELOCITY_Y",
)  # fmt: skip


def _configured(path: str, job: dict[str, Any]) -> vizdoom.DoomGame:
    game = vizdoom.DoomGame()
    if not game.load_config(path):
        raise ValueError(f"ViZDoom cannot read all of {path}; it names the line above")
    if job["wad"] and path == job["scenarios"][0]:
        game.set_doom_scenario_path(job["wad"])
    if job["iwad"]:
        game.set_doom_game_path(job["iwad"])
    if (wad := game.get_doom_scenario_path()) and not Path(wad).is_file():
        raise ValueError(f"{path} needs the WAD {wad}, which does not exist")
    # Whatever the file says: no window, no sound, and no step but ours.
    game.set_mode(vizdoom.Mode.PLAYER)
    game.set_window_visible(False)
    game.set_sound_enabled(False)
    game.set_audio_buffer_enabled(False)
    game.set_objects_info_enabled(True)
    game.set_screen_format(vizdoom.ScreenFormat.GRAY8)
    game.set_screen_resolution(getattr(vizdoom.ScreenResolution, f"RES_{job['screen'].upper()}"))
    game.set_available_game_variables([getattr(vizdoom.GameVariable, v) for v in _VARIABLES])
    for name in job["more_buttons"]:
        game.add_available_button(getattr(vizdoom.Button, name))
    return game


def _start(game: vizdoom.DoomGame) -> dict[str, Any]:
    game.init()
    # Both sides hold these open by now. Without names, they cannot outlive a killed engine.
    for shared in Path("/dev/shm").glob(f"ViZDoom*{game.get_instance_id()}"):
        shared.unlink()
    buttons = [button.name for button in game.get_available_buttons()]
    return {"buttons": buttons, "wad": game.get_doom_scenario_path()}


def _sight(game: vizdoom.DoomGame, reward: float, job: dict[str, Any]) -> list[Any]:
    """The fields of `view.Sight`."""
    state, stride = game.get_state(), job["downsample"]
    if state is None:
        variables = [game.get_game_variable(v) for v in game.get_available_game_variables()]
        return [reward, True, game.is_episode_timeout_reached(), [], b"", *variables]
    monsters = [
        (it.id, it.position_x, it.position_y, it.angle, it.velocity_x, it.velocity_y)
        for it in state.objects or ()
        if it.category == "Monster" or it.name in job["monsters"]
    ]
    pixels = state.screen_buffer[::stride, ::stride].tobytes() if stride else b""
    assert state.game_variables is not None
    return [reward, False, False, monsters, pixels, *state.game_variables.tolist()]


def _picture(game: vizdoom.DoomGame) -> dict[str, Any] | None:
    state = game.get_state()
    return None if state is None else image_scene(state.screen_buffer)


def _serve(channel: Channel, job: dict[str, Any]) -> None:
    games = [_configured(path, job) for path in job["scenarios"]]
    channel.post({"scenarios": [_start(game) for game in games]}, wait=True)
    while True:
        stage, seed, buttons, tics, pictured = channel.take(None)
        game, reward = games[stage], 0.0
        if seed is None:
            reward = game.make_action(buttons, tics)
        else:
            game.set_seed(seed)
            game.new_episode()
        channel.post([_sight(game, reward, job), pictured and _picture(game)], wait=True)


def _leave_with_parent(folder: str) -> None:
    """Even if the session is killed while an engine hangs. The engines share our process group."""
    hang_up = select.poll()
    hang_up.register(int(sys.argv[1]), select.POLLHUP)
    hang_up.poll()
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _take_engines_along() -> None:
    """Even if this process is killed outright, and the session with it.

    The engines inherit a pipe whose other end is ours alone. When that closes, the kernel signals
    the process group.
    """
    if sys.platform == "linux":
        theirs, _ = os.pipe()
        os.set_inheritable(theirs, True)
        fcntl.fcntl(theirs, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(theirs, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(theirs, fcntl.F_SETFL, os.O_ASYNC)


def main() -> None:
    _take_engines_along()
    # A shutdown signals every process; this one must last until the session has closed.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    channel = Channel.to_parent()
    with suppress(ChannelClosed):
        job = channel.take(None)
        threading.Thread(target=_leave_with_parent, args=[job["folder"]]).start()
        # The engine writes its settings file wherever it starts.
        os.chdir(job["folder"])
        try:
            _serve(channel, job)
        except ChannelClosed:
            raise
        except Exception as error:  # ViZDoom's exceptions share no narrower base.
            channel.post({"error": str(error)}, wait=True)


if __name__ == "__main__":
    main()
