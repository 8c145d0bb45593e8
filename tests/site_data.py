"""A small site: dated ratings in three genres, links within a genre, and an item table."""

import functools

import numpy as np
import polars as pl

import socialrec

GENRES = "comedy", "drama", "horror"
ITEMS_PER_GENRE = 40
USER_COUNT = 90
START_TIME = 1_700_000_000
DAY = 86_400


def generate_site():
    rng, ratings, links = np.random.default_rng(0), [], []
    for user in range(USER_COUNT):
        liked, disliked = GENRES[user % 3], GENRES[(user + 1) % 3]
        for genre, count, low in ((liked, 30 if user < 3 else 10, 4), (disliked, 2, 1)):
            ratings += [
                (f"u{user}", f"{genre}{item}", low + rng.integers(2), rng.integers(100))
                for item in rng.choice(ITEMS_PER_GENRE, count, replace=False)
            ]
        offsets = 3 * rng.choice(np.arange(1, USER_COUNT // 3), 4, replace=False)
        links += [(f"u{user}", f"u{(user + offset) % USER_COUNT}") for offset in offsets]
    items = [
        (f"{genre}{item}", f"={genre} film {item}", genre, 1980 + item)
        for genre in GENRES
        for item in range(ITEMS_PER_GENRE)
    ]
    items += [(f"western{item}", f"Western {item}", "western", 1950) for item in range(3)]
    return (
        pl.DataFrame(ratings, ["user", "item", "rating", "time"], orient="row").with_columns(
            time=START_TIME + DAY * pl.col("time")
        ),
        pl.DataFrame(links, ["truster", "trustee"], orient="row"),
        pl.DataFrame(items, ["item", "title", "genre", "year"], orient="row"),
    )


RATINGS, LINKS, ITEMS = generate_site()


@functools.cache
def fit_site_model(name):
    return socialrec.fit(RATINGS, LINKS, items=ITEMS, settings={"model.name": name})
