import numpy as np
import polars as pl
import pytest
from scipy import stats

from socialrec.metrics.significance import estimate_metric
from socialrec.metrics.sums import GROUP_COUNT, compute_slice_error_sums


def sum_errors(errors):
    """Sum `errors` of shape (runs, users, rows)."""
    return np.stack([np.ones_like(errors).sum(2), abs(errors).sum(2), (errors**2).sum(2)], 1)


def estimate_difference(first, second, metric):
    return estimate_metric(sum_errors(first), metric).subtract(
        estimate_metric(sum_errors(second), metric)
    )


@pytest.mark.parametrize("family", [1, 10])
def test_with_equal_users_mae_gets_the_paired_t_interval_of_their_means(family):
    first, second = np.random.default_rng(0).normal(size=(2, 1, 25, 4))
    paired = stats.ttest_rel(abs(first[0]).mean(1), abs(second[0]).mean(1))
    actual = estimate_difference(first, second, "mae").compute_interval(family)
    assert actual[1:] == pytest.approx(tuple(paired.confidence_interval(1 - 0.05 / family)))


def test_rmse_with_unequal_users_agrees_with_a_bootstrap_of_users():
    rng = np.random.default_rng(1)
    user = np.repeat(np.arange(800), rng.integers(1, 20, 800))
    first = rng.normal(size=len(user))
    second = first + rng.normal(0, 0.4, 800)[user]
    rows = np.bincount(user)
    error_sums = [np.array([[rows, rows, np.bincount(user, e**2)]]) for e in (first, second)]

    def compute_rmse_difference(rows, first, second):
        return np.sqrt(first.sum() / rows.sum()) - np.sqrt(second.sum() / rows.sum())

    samples = rows, error_sums[0][0, 2], error_sums[1][0, 2]
    bootstrap = stats.bootstrap(
        samples, compute_rmse_difference, paired=True, n_resamples=2000, method="basic", rng=rng
    )
    actual = (
        estimate_metric(error_sums[0], "rmse")
        .subtract(estimate_metric(error_sums[1], "rmse"))
        .compute_interval()
    )
    assert actual.value == pytest.approx(compute_rmse_difference(*samples))
    assert actual[1:] == pytest.approx(tuple(bootstrap.confidence_interval), abs=0.0015)


@pytest.mark.parametrize(
    ("run_count", "user_noise", "run_noise"), [(1, 0.3, 0), (5, 0.3, 0), (5, 0.1, 0.05)]
)
@pytest.mark.parametrize("metric", ["rmse", "mae"])
def test_equal_models_tie_at_the_confidence_level(run_count, user_noise, run_noise, metric):
    """Each model's error scale has a random effect for each user and for each run."""
    rng, ties = np.random.default_rng(2), []
    for _ in range(600):
        scale = (
            1
            + rng.normal(0, user_noise, (2, 1, 32, 1))
            + rng.normal(0, run_noise, (2, run_count, 1, 1))
        )
        first, second = rng.normal(size=(run_count, 32, 30)) * scale
        ties.append(estimate_difference(first, second, metric).compute_interval().sign == 0)
    assert 0.92 < np.mean(ties) < 0.98


@pytest.mark.parametrize("run_count", [1, 2, 3, 5])
@pytest.mark.parametrize(("user_noise", "run_noise"), [(0.3, 0), (0.1, 0.05), (0.02, 0.2)])
def test_the_conservative_interval_bounds_false_positives(run_count, user_noise, run_noise):
    rng, false_positives = np.random.default_rng(4), []
    for _ in range(600):
        scale = rng.normal(1, user_noise, (2, 1, 32, 1))
        scale = scale + rng.normal(0, run_noise, (2, run_count, 1, 1))
        first, second = rng.normal(size=(run_count, 32, 30)) * scale
        interval = estimate_difference(first, second, "rmse").compute_conservative_interval(1, True)
        false_positives.append(interval.sign != 0)
    assert np.mean(false_positives) <= stats.binom.ppf(0.995, 600, 0.05) / 600


def test_with_training_noise_alone_the_conservative_interval_is_the_t_interval_of_the_runs():
    first, second = np.array([0.90, 0.92, 0.91]), np.array([1.0, 0.99, 1.02])
    errors = (np.ones((3, 20, 4)) * values[:, None, None] for values in (first, second))
    interval = estimate_difference(*errors, "mae").compute_conservative_interval(1, True)
    expected = stats.ttest_rel(first, second).confidence_interval()
    assert interval[1:] == pytest.approx(tuple(expected))
    assert interval.sign == -1


def test_pairing_detects_a_difference_far_below_the_user_variance():
    errors = np.random.default_rng(3).lognormal(size=(2, 50, 3))
    assert estimate_difference(errors, errors * 1.001, "mae").compute_interval().sign == -1
    assert estimate_difference(errors * 1.001, errors, "rmse").compute_interval().sign == 1
    assert estimate_difference(errors, errors, "rmse").compute_interval() == (0, 0, 0)


def test_one_user_gives_no_significant_difference():
    errors = np.ones((1, 1, 9))
    assert estimate_difference(errors, errors * 0, "rmse").compute_interval().sign == 0


def test_sums_keep_a_user_whole_and_in_the_same_group_in_every_split():
    rows = pl.DataFrame(
        {
            "user": ["ann", "ann", "bob"],
            "rating": [1.0, 5.0, 3.0],
            "prediction": [2.0, 3.0, 3.5],
            "warm": [True, True, False],
            "user_ratings": [7, 7, 0],
        }
    )
    actual = compute_slice_error_sums(rows)
    assert list(actual) == ["warm", "0", "5-9"]
    assert np.shape(actual["warm"]) == (3, GROUP_COUNT)
    assert np.max(actual["warm"], 1).tolist() == [2, 3, 5]
    assert np.sum(actual["0"], 1).tolist() == [1, 0.5, 0.25]
    assert compute_slice_error_sums(rows[2:])["0"] == actual["0"]
