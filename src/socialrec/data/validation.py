"""Checks that the input tables belong together, and are given in the right order."""

import polars as pl

from socialrec.core.errors import SocialrecError
from socialrec.data.reading.names import format_values
from socialrec.data.reading.values import normalize_integer_ids

MIN_OVERLAP = 0.1
MIN_DISTINCT_IDS = 5
"""With fewer ids at one end of the links, it can be chance that none is a rater."""
SWAP_MARGIN = 0.3
"""How much the share of items that are user ids must exceed that of trustees, to suggest a swap."""


def check_id_format(ids: pl.Series, known_ids: pl.Series, name: str, known_name: str) -> None:
    """Reject `ids` of which many match `known_ids` only as numbers, as 8.0 matches 8."""
    ids, known_ids = ids.unique().sort(), known_ids.unique()
    unmatched = ids.filter(~ids.is_in(known_ids.implode()))
    known_integers = normalize_integer_ids(known_ids)
    numeric_matches = unmatched.filter(
        normalize_integer_ids(unmatched).is_in(known_integers.implode())
    )
    is_text = known_integers.is_duplicated().any()  # both 007 and 7 occur, so ids are text
    if len(numeric_matches) > MIN_OVERLAP * len(unmatched) and not is_text:
        is_same = known_integers == normalize_integer_ids(numeric_matches)[0]
        raise SocialrecError(
            f"{name}: {len(numeric_matches)} {ids.name} ids are formatted differently from those "
            f"in {known_name}, such as {numeric_matches[0]!r} and "
            f"{known_ids.filter(is_same).min()!r}; set "
            "data.id_type=integer if they are the same ids, or data.id_type=text if they differ"
        )


def check_link_overlap(
    ratings: pl.DataFrame, links: pl.DataFrame, name: str, id_type: str | None
) -> None:
    """Reject links whose trusters or trustees hardly overlap with the users in `ratings`."""
    raters = ratings["user"].unique()
    endpoint_ids = [links[role].unique() for role in ("truster", "trustee")]
    if id_type is None:
        for ids in endpoint_ids:
            check_id_format(ids, raters, name, "the ratings")
    _check_overlap(pl.concat(endpoint_ids).unique(), raters, name, "ids", "")
    for ids in endpoint_ids:
        if id_type != "text" and min(len(ids), len(raters)) >= MIN_DISTINCT_IDS:
            advice = (
                f"; set data.{ids.name}_column to the right column, or data.id_type=text to "
                "confirm that the ids are right as written"
            )
            _check_overlap(ids, raters, name, f"{ids.name} ids", advice)


def check_item_overlap(
    ids: pl.Series, known_ids: pl.Series, name: str, id_type: str | None
) -> None:
    """Reject an item table whose `ids` hardly overlap with the items of the interactions."""
    ids, known_ids = ids.unique().alias("item"), known_ids.unique()
    if id_type is None:
        check_id_format(ids, known_ids, name, "the interactions")
    if not has_overlap(ids, known_ids):
        raise SocialrecError(
            f"{name}: hardly any of its {len(ids):,} ids are items of the interactions; it has ids "
            f"like {format_values(ids.sort()[:3])}, and the interactions like "
            f"{format_values(known_ids.sort()[:3])}; set data.item_id_column to the right column"
        )


def has_overlap(ids: pl.Series, other_ids: pl.Series) -> bool:
    """Compare distinct ids, relative to the smaller set: either may be a subset of the other."""
    shared_count = int(ids.is_in(other_ids.implode()).sum())
    return shared_count >= max(MIN_OVERLAP * min(len(ids), len(other_ids)), 1)


def _check_overlap(ids: pl.Series, raters: pl.Series, name: str, label: str, advice: str) -> None:
    if not has_overlap(ids, raters):
        shared_count = ids.is_in(raters.implode()).sum()
        raise SocialrecError(
            f"{name}: only {shared_count} of its {len(ids)} {label} are users in the ratings; it "
            f"has ids like {format_values(ids.sort()[:3])}, and the ratings like "
            f"{format_values(raters.sort()[:3])}{advice}"
        )


def detect_swapped_inputs(ratings: pl.DataFrame, links: pl.DataFrame) -> bool:
    """Return whether the ratings are shaped like links, and the links like ratings."""
    if links.is_empty():
        return False
    levels = ratings["rating"].drop_nulls().unique() if "rating" in ratings else pl.Series([1.0])
    weights = links["weight"].unique()
    if len(weights) == 1 and len(levels) > 1:
        return False
    # Trustees are users and items are not, but their ids overlap if both start at 1.
    user_ids = pl.concat([ratings["user"].unique(), links["truster"].unique()]).implode()
    items, trustees = ratings["item"].unique(), links["trustee"].unique()
    item_share, trustee_share = (
        int(ids.is_in(user_ids).sum()) / len(ids) for ids in (items, trustees)
    )
    if len(levels) <= 1 < len(weights):  # only the links have values
        return "rating" in ratings or bool(item_share > 0.5 and item_share >= trustee_share)
    has_signed_ratings = levels.abs().le(1).all() and len(levels) <= 3 and weights.gt(1).any()
    margin = 0 if has_signed_ratings else SWAP_MARGIN
    return bool(item_share > 0.5 and item_share >= trustee_share + margin)
