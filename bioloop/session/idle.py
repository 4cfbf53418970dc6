"""Which settings can have no effect, given the others."""

from collections.abc import Iterator

from bioloop.policy.features import window_ticks
from bioloop.session.settings import SessionSettings

Idle = Iterator[tuple[str, list[str]]]


def _keys(table: str, names: str) -> list[str]:
    return [f"{table}.{name}" for name in names.split()]


CNN_SETTINGS = _keys(
    "ppo",
    "encoder_cnn_channels encoder_cnn_downsample encoder_cnn_head encoder_cnn_afterimage "
    "encoder_same_frame_methods",
)
_HIT_MISS = _keys("feedback", "hit_hz hit_ms miss_hz miss_ms miss_quiet_ms")
_PENALTIES = _keys("ppo", "decoder_weight_l2_coef decoder_bias_l2_coef")
_ENCODER_LEARNING = _keys("ppo", "encoder_entropy_coef encoder_learning_rate_scale")
_PRETRAINING = _keys("pretrain", "steps games teacher_gamma")
_LIVE_LEARNING = [
    *_ENCODER_LEARNING,
    *_keys("ppo", "learning_rate entropy_coef gae_lambda clip_epsilon value_loss_coef"),
    *_keys("ppo", "max_grad_norm steps_per_update batch_size num_epochs normalize_returns device"),
    "pretrain.fine_tune_scale",
]


def idle_settings(settings: SessionSettings, resumed: bool) -> Idle:
    """Each reason, with the keys or tables that it leaves without effect."""
    yield from _of_game(settings)
    yield from _of_rules(settings)
    yield from _of_networks(settings)
    yield from _of_feedback(settings)
    yield from _of_learning(settings, resumed)


def _of_game(settings: SessionSettings) -> Idle:
    others = [table for table in ("pong", "doom", "gym") if table != settings.game]
    yield f"while game is {settings.game}", others
    if not settings.doom.curriculum:
        yield "without doom.curriculum", _keys("doom", "stage_episodes promotion_score")
    if not settings.ppo.encoder_use_cnn:
        yield "while ppo.encoder_use_cnn is false", [*CNN_SETTINGS, "doom.screen_resolution"]


def _of_rules(settings: SessionSettings) -> Idle:
    fixed = settings.fixed
    encoder = f"while fixed.encoder is {fixed.encoder}"
    decoder = f"while fixed.decoder is {fixed.decoder}"
    for code in ("place", "rate"):
        if code not in fixed.encoder:
            yield encoder, _keys("fixed", f"{code}_weights {code}_range")
    if "place" not in fixed.encoder:
        yield encoder, ["fixed.topographic"]
    if fixed.decoder != "regions":
        regional = "regions counterbalanced region_actions tie_action gain_window_s"
        yield decoder, _keys("fixed", regional)
    if fixed.regions:
        yield "with fixed.regions", ["fixed.counterbalanced"]
    names = [f"ppo.{name}" for name in type(settings.ppo).model_fields]
    if fixed.encoder != "off":
        frame = _keys("ppo", "encoder_use_cnn encoder_cnn_downsample encoder_cnn_afterimage")
        used = frame if fixed.encoder == "own" else []
        yield encoder, [key for key in names if "encoder" in key and key not in used]
    if fixed.decoder != "off":
        used = _keys("ppo", "decoder_ablation_mode decoder_window_ms")
        parts = ("decoder", "center", "same_frame", "ppo.entropy_coef")
        yield decoder, [key for key in names if any(p in key for p in parts) and key not in used]
    if settings.has_rule:
        yield "with a fixed encoder or decoder, which is not pretrained", ["pretrain"]
    if fixed.encoder != "off" and fixed.decoder != "off":
        yield "without a network", ["ppo.hidden_size", "start_from"]


def _of_networks(settings: SessionSettings) -> Idle:
    ppo = settings.ppo
    if not ppo.encoder_trainable:
        yield "while ppo.encoder_trainable is false", _ENCODER_LEARNING
    if not ppo.encoder_same_frame_encoding:
        rounds = _keys("ppo", "encoder_same_frame_repeats encoder_same_frame_methods")
        yield "while ppo.encoder_same_frame_encoding is false", rounds
    elif len(ppo.encoder_same_frame_methods) > ppo.rounds:
        yield "beyond ppo.encoder_same_frame_repeats", ["ppo.encoder_same_frame_methods"]
    if not ppo.decoder_use_mlp:
        yield "while ppo.decoder_use_mlp is false", ["ppo.decoder_mlp_hidden"]
    if ppo.decoder_zero_bias:
        yield "while ppo.decoder_zero_bias is true", ["ppo.decoder_bias_l2_coef"]
    if ppo.decoder_freeze_weights:
        yield "while ppo.decoder_freeze_weights is true", _PENALTIES
    if not ppo.center_spike_features:
        yield "while ppo.center_spike_features is false", ["ppo.spike_centering_beta"]
    if ppo.rounds > 1 and window_ticks(ppo, round(1e6 / settings.tick_hz)) > 1:
        yield "with a ppo.decoder_window_ms over one tick", ["ppo.encoder_same_frame_encoding"]


def _of_feedback(settings: SessionSettings) -> Idle:
    feedback = settings.feedback
    if not feedback.enabled:
        keys = [f"feedback.{name}" for name in type(feedback).model_fields if name != "enabled"]
        yield "while feedback.enabled is false", [*keys, "stimulation.feedback_amplitude_ua"]
    for kind in ("hit", "miss"):
        if not getattr(feedback, f"{kind}_ms"):
            yield f"while feedback.{kind}_ms is 0", [f"feedback.{kind}_hz"]
    if feedback.sites == "encoding":
        yield "while feedback.sites is encoding", ["stimulation.feedback_amplitude_ua"]
    by_trigger = {
        "hit_miss": _HIT_MISS,
        "reward": _keys("feedback", "positive negative reward_threshold"),
        "event": ["feedback.events"],
    }
    for trigger, keys in by_trigger.items():
        if trigger != feedback.trigger:
            yield f"while feedback.trigger is {feedback.trigger}", keys
    if feedback.trigger == "event" and not feedback.events:
        yield "without feedback.events", ["feedback.trigger"]
    if not feedback.episodes:
        episodes = _keys("feedback", "episode_positive episode_negative")
        yield "while feedback.episodes is false", episodes
        if feedback.trigger == "none":
            yield "while feedback.trigger is none", ["stimulation.feedback_amplitude_ua"]
    if not feedback.signals():
        yield "without reward, event or episode feedback", ["feedback.surprise_scaling"]


def _of_learning(settings: SessionSettings, resumed: bool) -> Idle:
    ppo, method, feedback = settings.ppo, settings.pretrain.method, settings.feedback
    surprised = feedback.answers("own") or (feedback.signals() and feedback.surprise_scaling)
    discount = [] if surprised else ["ppo.gamma"]
    if not settings.trainable:
        yield "when neither encoder nor decoder is trained", [*discount, *_LIVE_LEARNING]
    if method == "reward":
        yield "while pretrain.method is reward", ["pretrain.teacher_gamma"]
    if settings.frozen and method == "teacher" and settings.pretrain.teacher_gamma is not None:
        yield "with --frozen and pretrain.teacher_gamma", discount
    if method == "off":
        yield "while pretrain.method is off", [*_PRETRAINING, "pretrain.fine_tune_scale"]
    if resumed:
        keys = ["pretrain.method", *_PRETRAINING, "start_from"]
        yield "with --resume, which brings its own weights", keys
    if settings.frozen:
        yield "with --frozen", _LIVE_LEARNING
        if resumed or method == "off":
            yield "with --frozen", [*discount, *_PENALTIES]
    if ppo.batch_size > ppo.steps_per_update:
        yield f"above ppo.steps_per_update, {ppo.steps_per_update}", ["ppo.batch_size"]
