import numpy as np
import pytest

import bioloop
from bioloop.policy.fixed import Layout, Regions, RulePlayer, coded
from bioloop.policy.fixed_settings import FixedSettings
from bioloop.policy.networks import Networks, Shape
from bioloop.policy.player import Ranges

POSITIONS_UM = np.array([[0, y] for y in (0, 0, 0, 0, 9, 1, 8, 2)], float)
LAYOUT = Layout(
    (0, 1, 2, 3), (4, 5, 6, 7), POSITIONS_UM, 4, 40, np.ones(4), np.full(4, 2.5), 3, 0.1
)


def frequencies(code, ball_x, ball_y, paddle_y):
    seen = np.array([ball_x, ball_y, 0, 0, paddle_y, 0], np.float32)
    return np.broadcast_to(coded(FixedSettings(encoder=code), LAYOUT)(seen, LAYOUT)[0], 4).tolist()


def test_place_and_rate_codes():
    assert frequencies("place", 0, -1, 0.9) == [40, 0, 0, 0]
    assert frequencies("place", 0, 0.6, 0.5) == [0, 0, 40, 0]
    assert frequencies("rate", -1, 0, 0) == [4] * 4
    assert frequencies("rate", 0, 0, 0) == [22] * 4
    assert frequencies("place_rate", 0.5, 1, -1) == [0, 0, 0, 31]


def actions(counts, **options):
    regions = Regions(FixedSettings(decoder="regions", **options), LAYOUT)
    return [regions(np.array(tick, float), LAYOUT) for tick in counts]


def test_the_busier_region_wins():
    counts = [[0, 2, 1, 0], [3, 1, 0, 1], [1, 1, 0, 0]]
    assert actions(counts, gain_window_s=0) == [0, 1, 1]
    assert actions(counts, gain_window_s=0, region_actions=(1, 0), tie_action=2) == [1, 0, 2]
    assert actions(counts, gain_window_s=0, regions=((4,), (6,))) == [1, 0, 0]


def test_gain_correction_frees_a_lopsided_culture():
    counts = np.random.default_rng(0).poisson([20, 3, 20, 3], (1000, 4))
    assert np.mean(actions(counts, gain_window_s=0)) == 1
    assert np.mean(actions(counts)) == pytest.approx(0.5, abs=0.08)


@pytest.fixture(scope="module")
def player():
    """Its rules hand on whatever `asked` holds."""
    config = bioloop.PPOConfig(encoder_use_cnn=False, encoder_trainable=False)
    networks, ranges = Networks(config, Shape(1, 0, 0, 4, 4, 3)), Ranges(np.zeros(8), np.ones(8))
    made = RulePlayer(networks, ranges, 0, False, LAYOUT, (lambda *_: made.asked,) * 2)
    return made


@pytest.mark.parametrize("asked", [(41, 2), (-1, 2), (10, 2.6), (10, 0), (np.nan, 2), (9, np.inf)])
def test_a_stimulus_outside_the_checked_ranges_is_never_sent(asked, player):
    player.asked = asked
    with pytest.raises(bioloop.Fault, match="was not sent"):
        player.encode(np.zeros(1, np.float32))


@pytest.mark.parametrize("asked", [3, -1, 0.5, None])
def test_an_action_that_does_not_exist_is_a_fault(asked, player):
    player.asked = asked
    with pytest.raises(bioloop.Fault, match="allowed: 0 to 2"):
        player.decode(np.zeros(4, np.int64))
