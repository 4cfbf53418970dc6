"""Resolves a preset or session file, a resumed session and overrides into checked settings."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from bioloop.errors import InputError
from bioloop.overrides import merge, normal_key
from bioloop.record.session import Session, load_session
from bioloop.session.idle import idle_settings
from bioloop.session.own import NONE, OwnParts
from bioloop.session.replayed import script_of
from bioloop.session.settings import SessionSettings
from bioloop.settings import parse
from bioloop.toml_file import read_toml

PRESETS = Path(__file__).with_name("presets")
# What belongs to one sitting, and so is not carried over by --resume.
NOT_RESUMED = ("minutes", "seed", "frozen", "calibration", "start_from")
# Stored weights mean something else once one of these has changed.
_ARCHITECTURE = ["game", "fixed.encoder", "fixed.decoder"] + [
    f"ppo.{name}"
    for name in (
        "hidden_size", "encoder_trainable", "encoder_use_cnn", "encoder_cnn_channels",
        "encoder_cnn_downsample", "encoder_cnn_head", "encoder_cnn_afterimage",
        "encoder_use_scalars", "encoder_same_frame_encoding", "encoder_same_frame_repeats",
        "encoder_same_frame_methods", "decoder_use_mlp", "decoder_mlp_hidden",
        "decoder_enforce_nonnegative", "decoder_zero_bias",
    )
]  # fmt: skip


@dataclass(frozen=True)
class Request:
    preset: str
    settings: SessionSettings
    changed: frozenset[str]
    """The dotted keys that the user moved from their defaults."""
    resumed: Session | None
    starts_from: Session | None = None
    own: OwnParts = NONE

    def refuse(self, because: str, *keys: str) -> None:
        """Refuse a changed setting, or one in a changed table, that cannot take effect."""
        for key in sorted(self.changed):
            if key in keys or key.partition(".")[0] in keys:
                raise InputError(f"{key} has no effect {because}; leave it out")


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def resolve(
    source: str | os.PathLike[str],
    overrides: Mapping[str, Any],
    resumed: Session | None = None,
    own: OwnParts = NONE,
) -> Request:
    """Later layers win: the preset, the resumed session, the file, then `overrides`."""
    preset, typed = _preset_and_file(source)
    array = overrides.get("array")
    if array and "array" in typed and driver_of(array) != driver_of(typed["array"]):
        # A rig's file can be rehearsed on the simulator, which would refuse the rig's options.
        typed.pop("driver", None)
    base, typed = read_toml(PRESETS / f"{preset}.toml"), merge(typed, overrides)
    typed = merge(own.as_settings(), typed)
    conditions = base.pop("conditions", {})
    usual = [SessionSettings(), parse(SessionSettings, base)]
    if resumed:
        earlier = {k: v for k, v in _settings_of(resumed).items() if k not in NOT_RESUMED}
        if typed.get("array", earlier["array"]) != earlier["array"]:
            del earlier["driver"]
        base = merge(base, earlier)
        usual.append(parse(SessionSettings, base))
    if "condition" in typed:
        name = typed["condition"] = normal_key(str(typed["condition"])).replace(" ", "_")
        if name not in conditions:
            names = ", ".join(conditions) or "none"
            raise InputError(f"condition is {name!r}; {preset}'s conditions: {names}")
        if not resumed:
            base = merge(base, conditions[name])
        elif name != base["condition"]:
            raise InputError(
                f"{resumed.directory} ran under condition {base['condition']}; leave out --resume"
            )
    settings = parse(SessionSettings, merge(base, typed))
    _require_condition_kept(settings, conditions.get(settings.condition, {}))
    changed = [
        key
        for key in _dotted(typed)
        if not key.startswith("driver")
        and all(_value(settings, key) != _value(other, key) for other in usual)
    ]
    own.check(settings)
    starts_from = load_session(settings.start_from) if settings.start_from else None
    request = Request(preset, settings, frozenset(changed), resumed, starts_from, own)
    for because, keys in idle_settings(settings, bool(resumed)):
        request.refuse(because, *keys)
    for earlier_session in filter(None, (resumed, starts_from)):
        require_same_architecture(earlier_session, settings)
    if replayed := settings.feedback.replay_from:
        script_of(load_session(replayed), settings)
    return request


def require_same_architecture(earlier: Session, settings: SessionSettings) -> None:
    theirs = parse(SessionSettings, _settings_of(earlier))
    if differences := [
        f"{key} is {_value(theirs, key)} there and {_value(settings, key)} here"
        for key in _ARCHITECTURE
        if _value(theirs, key) != _value(settings, key)
    ]:
        raise InputError(
            f"the checkpoint in {earlier.directory} does not fit these settings: "
            + "; ".join(differences)
        )


def _preset_and_file(source: str | os.PathLike[str]) -> tuple[str, dict[str, Any]]:
    if (preset := str(source).strip().lower()) in preset_names():
        return preset, {}
    if not Path(source).exists():
        raise InputError(
            f"{source} is neither a session file nor a preset ({', '.join(preset_names())})"
        )
    typed = read_toml(Path(source))
    if not typed:
        raise InputError(f"{source} holds no settings; for the defaults, name a preset instead")
    if "preset" not in typed and (tables := typed.keys() & {"doom", "gym"}):
        game = min(tables)
        raise InputError(f'{source} has a [{game}] table; put preset = "{game}" at its top')
    preset = str(typed.pop("preset", "pong")).strip().lower()
    if preset not in preset_names():
        raise InputError(f"preset is {preset!r}; allowed: {', '.join(preset_names())}")
    return preset, typed


def _require_condition_kept(settings: SessionSettings, condition: Mapping[str, Any]) -> None:
    """A control must not be given what its name says it lacked. How long it waits may change."""
    for key in _dotted(condition):
        wanted: object = reduce(getitem, key.split("."), condition)
        found = _value(settings, key)
        is_length = type(wanted) in (int, float) and wanted
        if found != wanted and not is_length:
            raise InputError(
                f"{key} is {found}, and condition {settings.condition} means {wanted}; drop one"
            )


def driver_of(spec: object) -> str:
    return str(spec).partition(":")[0].strip().lower()


def _settings_of(session: Session) -> dict[str, Any]:
    if session.manifest.get("kind") != "session":
        raise InputError(f"{session.directory} is not a session of play, so it has no weights")
    return dict(session.manifest["settings"])


def _dotted(table: Mapping[str, Any]) -> Iterator[str]:
    for key, value in table.items():
        yield from (f"{key}.{name}" for name in value) if isinstance(value, dict) else [key]


def _value(settings: SessionSettings, key: str) -> object:
    return reduce(getattr, key.split("."), settings)
