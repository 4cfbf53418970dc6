"""The statistics against scipy's, and against studies whose truth is known."""

import numpy as np
import pytest
from scipy import stats

from bioloop.studies.statistics import compare, cultures_needed, estimate

RANDOM = np.random.default_rng


def named(values, prefix=""):
    return {f"{prefix}{number}": value for number, value in enumerate(values)}


def test_intervals_and_p_values_are_scipys():
    ours, theirs = RANDOM(1).normal(0, [[1], [3]], (2, 7))
    one = estimate(ours)
    assert (one.low, one.high) == pytest.approx(stats.ttest_1samp(ours, 0).confidence_interval())
    for found, paired, expected in (
        (compare(named(ours), named(theirs)), True, stats.ttest_rel(ours, theirs)),
        (
            compare(named(ours), named(theirs[:4], "other")),
            False,
            stats.ttest_ind(ours, theirs[:4], equal_var=False),
        ),
    ):
        assert found.paired == paired
        assert found.p == pytest.approx(expected.pvalue)
        assert (found.low, found.high) == pytest.approx(expected.confidence_interval())


@pytest.mark.parametrize(
    ("effect_in_sds", "paired", "size"),
    [(0.5, False, 64), (0.8, False, 26), (0.5, True, 34), (0.2, True, 199), (500, True, 2)],
)
def test_group_sizes_are_those_of_the_usual_power_tables(effect_in_sds, paired, size):
    assert cultures_needed(effect_in_sds, paired) == size


def test_a_group_of_the_stated_size_finds_a_planted_gain_and_not_an_absent_one():
    size, noise = cultures_needed(0.3 / 0.4, paired=True), RANDOM(2)

    def share_found(gain):
        studies = [
            compare(named(noise.normal(gain, 0.4, size)), named(np.zeros(size)), effect=1)
            for _ in range(400)
        ]
        return np.mean([study.low * study.high > 0 for study in studies])

    assert 0.76 <= share_found(0.3) <= 0.88
    assert share_found(0) <= 0.075


def test_the_cautious_size_is_the_larger():
    found = compare(named([0.1, 0.3, 0.2]), named([0, 0, 0]), effect=0.05)
    assert found.cultures_needed == cultures_needed(0.5, paired=True)
    assert found.cultures_needed_cautious > 3 * found.cultures_needed


@pytest.mark.parametrize(
    ("ours", "theirs"), [([1], [0]), ([1, 2], [0]), ([1, 1], [0, 0]), ([], [0, 1])]
)
def test_too_little_data_or_no_spread_gives_no_interval(ours, theirs):
    found = compare(named(ours), named(theirs))
    assert (found.low, found.p, found.cultures_needed) == (None, None, None)
