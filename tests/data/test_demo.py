import numpy as np
import polars as pl
import pytest

from socialrec.core.errors import SocialrecError
from socialrec.data.config import DemoConfig
from socialrec.data.demo import generate_demo_data


@pytest.mark.parametrize(
    "config",
    [DemoConfig(), DemoConfig(users=10, items=20, ratings=100, links=45), DemoConfig(links=0)],
)
def test_counts_are_exact_and_pairs_are_unique(config):
    ratings, links = generate_demo_data(config)
    assert ratings.columns == ["user", "item", "rating", "time"]
    assert ratings.height == ratings.n_unique(["user", "item"]) == config.ratings
    assert links.height == links.n_unique(["truster", "trustee"]) == config.links
    assert not (links["truster"] == links["trustee"]).any()


def test_the_seed_determines_the_data():
    first, repeated, other = (generate_demo_data(DemoConfig(seed=seed)) for seed in (1, 1, 2))
    assert all(map(pl.DataFrame.equals, first, repeated, strict=False))
    assert not first[0].equals(other[0])


def test_degrees_have_long_tails_and_ratings_are_high():
    ratings, _ = generate_demo_data(DemoConfig())
    assert set(ratings["rating"]) == {1, 2, 3, 4, 5}
    assert 3.5 < ratings["rating"].mean() < 4.2
    for role in ("user", "item"):
        counts = ratings[role].value_counts()["count"]
        assert counts.max() > 8 * counts.median()


def test_linked_users_rate_the_same_items_and_agree():
    ratings, links = generate_demo_data(DemoConfig())
    rating = pl.col("rating")
    ratings = ratings.with_columns(rating - rating.mean().over("user"))
    ratings = ratings.with_columns(rating - rating.mean().over("item"))

    def compute_similarity(pairs):
        co_ratings = pairs.join(ratings, left_on="truster", right_on="user").join(
            ratings, left_on=["trustee", "item"], right_on=["user", "item"]
        )
        return co_ratings.height, np.corrcoef(co_ratings["rating"], co_ratings["rating_right"])[
            0, 1
        ]

    shuffled_links = links.with_columns(pl.col("trustee").shuffle(0))
    overlap_count, correlation = compute_similarity(links)
    baseline = compute_similarity(shuffled_links.filter(pl.col("truster") != pl.col("trustee")))
    assert overlap_count > 1.5 * baseline[0]
    assert correlation > baseline[1] + 0.05


def test_more_ratings_than_half_of_all_pairs_are_rejected():
    with pytest.raises(SocialrecError, match=r"demo\.ratings must be at most 7500"):
        generate_demo_data(DemoConfig(users=10))
