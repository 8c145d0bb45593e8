"""Partitions that are fixed before any filtering: supplied files, and cuts by time.

Both give each rating a `part`, so that the filter can work on the training part alone.
"""

import polars as pl

from socialrec.core.errors import SocialrecError
from socialrec.data.config import SplitConfig

PART = pl.Enum(["train", "valid", "test"])
IS_TRAIN = pl.col("part") == "train"
MAX_REPORTED_PAIRS = 5


def assign_parts(ratings: pl.DataFrame, config: SplitConfig) -> pl.DataFrame:
    """Add `part` to ratings that are supplied in parts or split by time. Others are unchanged.

    A cut by time removes the rows without a time, which could belong on either side of it. Rows
    after `split.end` get a null part.
    """
    if "part" in ratings.columns:
        ratings = ratings.cast({"part": PART})
        _validate_supplied_settings(ratings, config)
        _validate_disjoint_parts(ratings)
        if not config.valid:
            ratings = ratings.with_columns(pl.col("part").replace("valid", "train"))
        needs_valid = not (ratings["part"] == "valid").any()
        shares = {"valid": config.valid if needs_valid else 0}
    elif config.by == "time":
        ratings = ratings.with_columns(part=pl.lit("train", PART))
        shares = {"test": config.test, "valid": config.valid}
    else:
        return ratings
    return _cut_by_time(ratings, shares, config.end) if config.by == "time" else ratings


def drop_later_links(links: pl.DataFrame, ratings: pl.DataFrame) -> pl.DataFrame:
    """Remove the links that are dated after every training rating, if any rating is held out."""
    train = ratings.filter(IS_TRAIN)
    if "time" not in links.columns or train.height == ratings.height:
        return links
    return links.filter((pl.col("time") <= train["time"].max()).fill_null(True))


def compute_holdout_size(share: float, total_count: int) -> int:
    """Return `share` of `total_count`, rounded, and at least 1 if that product is positive."""
    return max(round(share * total_count), int(share * total_count > 0))


def _cut_by_time(ratings: pl.DataFrame, shares: dict[str, float], end: float) -> pl.DataFrame:
    """Move the latest training rows to each part of `shares` in turn."""
    if "time" not in ratings.columns or ratings.filter(IS_TRAIN)["time"].count() == 0:
        raise SocialrecError(
            "split.by is 'time', but the ratings have no time column; name it with "
            "data.time_column, or for Ciao use data.name=ciao-timed"
        )
    if end == 1 and not any(shares.values()):
        return ratings
    ratings = ratings.filter(~IS_TRAIN | pl.col("time").is_not_null())
    times = ratings.select(pl.col("time").filter(IS_TRAIN).sort()).to_series()
    total_count = len(times)
    holdout_sizes = {
        part: compute_holdout_size(share, total_count) for part, share in shares.items()
    }
    if end < 1:
        end_count = total_count - compute_holdout_size(1 - end, total_count)
        cutoff = _find_cutoff(times, total_count - end_count, "later")
        is_used = ~IS_TRAIN | (pl.col("time") <= cutoff)
        ratings = ratings.with_columns(part=pl.when(is_used).then("part"))
        times = times.filter(times <= cutoff)
        if holdout_sizes["test"]:  # ties at the end do not move the start of the test rows
            holdout_sizes["test"] += len(times) - end_count
    for part, holdout_size in holdout_sizes.items():
        if shares[part]:
            cutoff = _find_cutoff(times, holdout_size, part)
            is_later = IS_TRAIN & (pl.col("time") > cutoff)
            ratings = ratings.with_columns(
                part=pl.when(is_later).then(pl.lit(part, PART)).otherwise("part")
            )
            times = times.filter(times <= cutoff)
    return ratings


def _find_cutoff(times: pl.Series, holdout_size: int, part: str) -> float:
    """Return the last of the sorted `times` that is not held out.

    It is the time of an earlier row, so the times of the held-out rows cannot move it. Rows that
    tie with it stay on the earlier side, unless that would leave nothing to hold out.
    """
    candidates = times.filter(times < times[-1])
    if candidates.is_empty():
        raise SocialrecError(
            f"split.by is 'time', but there are too few distinct times to hold out {part} rows, "
            "since rows with equal times stay in one part; use split.by=random"
        )
    return candidates[min(max(len(times) - holdout_size, 1), len(candidates)) - 1]


def _validate_supplied_settings(ratings: pl.DataFrame, config: SplitConfig) -> None:
    if config.by == "user":
        raise SocialrecError("split.by=user has no effect on a supplied split; leave it unset")
    if config.end < 1:
        raise SocialrecError("split.end has no effect on a supplied split; leave it unset")
    for part, neutral_shares in {
        "valid": (0, SplitConfig().valid),
        "test": (SplitConfig().test,),
    }.items():
        share = getattr(config, part)
        if share not in neutral_shares and (ratings["part"] == part).any():
            raise SocialrecError(
                f"split.{part}={share:g} has no effect, because the {part} rows are supplied; "
                "leave it unset"
            )


def _validate_disjoint_parts(ratings: pl.DataFrame) -> None:
    """Reject a pair that is rated in two parts. An event, such as a purchase, can recur."""
    if "rating" not in ratings.columns:
        return
    ratings = ratings.drop_nulls("rating")
    held_out = ratings.filter(~IS_TRAIN)
    overlap = (
        ratings.join(held_out, ["user", "item"], "semi")
        .group_by("user", "item")
        .agg(pl.col("part").unique().sort())
        .filter(pl.col("part").list.len() > 1)
        .sort("user", "item")
    )
    if overlap.height:
        examples = ", ".join(
            f"({user!r}, {item!r}) in {' and '.join(parts)}"
            for user, item, parts in overlap.head(MAX_REPORTED_PAIRS).rows()
        )
        raise SocialrecError(
            f"the supplied files overlap in {overlap.height:,} (user, item) pairs, such as "
            f"{examples}; keep each pair in one file"
        )
