"""The rating scale: levels, unit size and outliers."""

import numpy as np
import pytest

from socialrec.core.scale import MAX_LEVEL_COUNT, RatingScale


@pytest.mark.parametrize(
    ("levels", "counts"),
    [
        ([1, 2, 3, 4, 5], [1, 1, 1, 500, 5000]),
        ([0.5, 4.5, 5], [1, 500, 5000]),
        ([0, 1], [1, 5000]),
        (np.arange(21) / 2, 10),
        ([1, 2, 100], [300, 300, 300]),
        ([1, 2, 100], [5000, 1, 1]),
    ],
)
def test_a_scale_of_few_values_keeps_them_all(levels, counts):
    values = np.repeat(levels, counts).astype(float)
    scale = RatingScale.from_ratings(values)
    np.testing.assert_equal(scale.levels, levels)
    np.testing.assert_equal(
        scale.normalize_ratings(values), (values - values.mean()) / scale.unit_size
    )


@pytest.mark.parametrize("outliers", [[999], [-999], [99, 9999, -50], [1e12]])
@pytest.mark.parametrize("decimals", [0, 2])
@pytest.mark.parametrize("row_count", [50, 5000])
def test_outliers_are_clipped_to_the_scale(outliers, decimals, row_count):
    inliers = np.random.default_rng(0).uniform(1, 5, row_count).round(decimals)
    values = np.append(inliers, outliers)
    clipped = values.clip(inliers.min(), inliers.max())
    actual, expected = RatingScale.from_ratings(values), RatingScale.from_ratings(clipped)
    assert (actual.minimum, actual.maximum, actual.unit_size) == (inliers.min(), inliers.max(), 1)
    np.testing.assert_equal(actual.levels, expected.levels)
    np.testing.assert_allclose(actual.normalize_ratings(values), clipped - clipped.mean())


@pytest.mark.parametrize("sign", [1, -1])
def test_levels_divide_a_long_tail_evenly(sign):
    values = sign * np.random.default_rng(0).lognormal(5, 2, 100_000)
    scale = RatingScale.from_ratings(values)
    assert np.bincount(scale.find_level_indices(values)).max() < 0.1 * len(values)
    assert 0.99 < np.mean((scale.minimum <= values) & (values <= scale.maximum)) < 1
    assert scale.normalize_ratings(values).std() > 0.1


@pytest.mark.parametrize("seed", range(20))
def test_levels_are_distinct_values_despite_ties(seed):
    rng = np.random.default_rng(seed)
    distinct = np.arange(rng.integers(MAX_LEVEL_COUNT + 1, 60), dtype=float)
    counts = rng.integers(20, 40, len(distinct))
    counts[rng.integers(len(distinct))] = 10_000
    levels = RatingScale.from_ratings(np.repeat(distinct, counts)).levels
    assert len(levels) == MAX_LEVEL_COUNT
    np.testing.assert_equal(np.intersect1d(levels, distinct), levels)
    assert (levels[0], levels[-1]) == (distinct[0], distinct[-1])


@pytest.mark.parametrize(
    ("values", "expected"), [([0.5, 4], 1), ([1, 5], 1), ([0, 10], 2.5), ([-1, 0], 0.25)]
)
def test_any_scale_spans_about_four_units(values, expected):
    assert RatingScale.from_ratings(np.array(values, float)).unit_size == expected
