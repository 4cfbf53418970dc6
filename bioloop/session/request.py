"""Resolves a preset or session file, a resumed session and overrides into checked settings."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import charset_normalizer

from bioloop.errors import InputError
from bioloop.overrides import merge
from bioloop.record.session import Session
from bioloop.session.settings import SessionSettings
from bioloop.settings import parse

PRESETS = Path(__file__).with_name("presets")
MAX_FILE_BYTES = 1 << 20
# What belongs to one sitting, and so is not carried over by --resume.
_NOT_RESUMED = ("minutes", "seed", "frozen", "calibration")
_LIVE_LEARNING = [
    f"ppo.{name}"
    for name in (
        "learning_rate", "encoder_learning_rate_scale", "encoder_entropy_coef", "entropy_coef",
        "gae_lambda", "clip_epsilon", "value_loss_coef", "max_grad_norm", "steps_per_update",
        "batch_size", "num_epochs",
    )
] + ["pretrain.fine_tune_scale"]  # fmt: skip


@dataclass(frozen=True)
class Request:
    preset: str
    settings: SessionSettings
    changed: frozenset[str]
    """The dotted keys that the user moved from their defaults."""
    resumed: Session | None

    def refuse(self, because: str, *keys: str) -> None:
        """Refuse a changed setting, or one in a changed table, that cannot take effect."""
        for key in sorted(self.changed):
            if key in keys or key.partition(".")[0] in keys:
                raise InputError(f"{key} has no effect {because}; leave it out")


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
        if len(raw) > MAX_FILE_BYTES:
            raise InputError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
        text = charset_normalizer.from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
        if text is None:
            raise InputError("it is not text")
        return merge({}, tomllib.loads(str(text)))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def resolve(
    source: str | os.PathLike[str], overrides: Mapping[str, Any], resumed: Session | None = None
) -> Request:
    """Later layers win: the preset, the resumed session, the file, then `overrides`."""
    preset, typed = str(source).strip().lower(), {}
    if preset not in preset_names():
        if not Path(source).exists():
            raise InputError(
                f"{source} is neither a session file nor a preset ({', '.join(preset_names())})"
            )
        typed = read_toml(Path(source))
        preset = str(typed.pop("preset", "pong")).strip().lower()
        if preset not in preset_names():
            raise InputError(f"preset is {preset!r}; allowed: {', '.join(preset_names())}")
    base, typed = read_toml(PRESETS / f"{preset}.toml"), merge(typed, overrides)
    usual = [SessionSettings(), parse(SessionSettings, base)]
    if resumed:
        if resumed.manifest.get("kind") != "session":
            raise InputError(f"{resumed.directory} is not a session of play, so it has no weights")
        earlier = {k: v for k, v in resumed.manifest["settings"].items() if k not in _NOT_RESUMED}
        if typed.get("array", earlier["array"]) != earlier["array"]:
            del earlier["driver"]
        base = merge(base, earlier)
        usual.append(parse(SessionSettings, base))
    settings = parse(SessionSettings, merge(base, typed))
    changed = [
        key
        for key in _dotted(typed)
        if not key.startswith("driver")
        and all(_value(settings, key) != _value(other, key) for other in usual)
    ]
    request = Request(preset, settings, frozenset(changed), resumed)
    _refuse_idle_settings(request)
    return request


def _dotted(table: Mapping[str, Any]) -> Iterator[str]:
    for key, value in table.items():
        yield from (f"{key}.{name}" for name in value) if isinstance(value, dict) else [key]


def _value(settings: SessionSettings, key: str) -> object:
    return reduce(getattr, key.split("."), settings)


def _refuse_idle_settings(request: Request) -> None:
    settings, refuse = request.settings, request.refuse
    ppo, method = settings.ppo, settings.pretrain.method
    penalties = "ppo.decoder_weight_l2_coef", "ppo.decoder_bias_l2_coef"
    if not ppo.encoder_use_cnn:
        cnn = "ppo.encoder_cnn_channels", "ppo.encoder_cnn_downsample"
        refuse("while ppo.encoder_use_cnn is false", *cnn)
    if not ppo.encoder_trainable:
        encoder = "ppo.encoder_entropy_coef", "ppo.encoder_learning_rate_scale"
        refuse("while ppo.encoder_trainable is false", *encoder)
    if not ppo.decoder_use_mlp:
        refuse("while ppo.decoder_use_mlp is false", "ppo.decoder_mlp_hidden")
    if ppo.decoder_zero_bias:
        refuse("while ppo.decoder_zero_bias is true", "ppo.decoder_bias_l2_coef")
    if ppo.decoder_freeze_weights:
        refuse("while ppo.decoder_freeze_weights is true", *penalties)
    if not ppo.center_spike_features:
        refuse("while ppo.center_spike_features is false", "ppo.spike_centering_beta")
    if not settings.feedback.enabled:
        trains = [f"feedback.{name}" for name in ("hit_hz", "hit_ms", "miss_hz", "miss_ms")]
        refuse("while feedback.enabled is false", *trains, "stimulation.feedback_amplitude_ua")
    if not settings.trainable:
        refuse("when neither encoder nor decoder is trained", "ppo.gamma", *_LIVE_LEARNING)
    pretraining = "pretrain.steps", "pretrain.games"
    if method == "off":
        refuse("while pretrain.method is off", *pretraining, "pretrain.fine_tune_scale")
    if request.resumed:
        refuse("with --resume, which brings its own weights", "pretrain.method", *pretraining)
    if settings.frozen:
        refuse("with --frozen", *_LIVE_LEARNING)
        if request.resumed or method == "off":
            refuse("with --frozen", "ppo.gamma", *penalties)
    if ppo.batch_size > ppo.steps_per_update:
        refuse(f"above ppo.steps_per_update, {ppo.steps_per_update}", "ppo.batch_size")
