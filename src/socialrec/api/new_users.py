"""Encoding new interactions and links, and folding them into a copy of a trained model."""

import dataclasses
import logging

import polars as pl

from socialrec.core.dataset import UNKNOWN, Interactions, Links
from socialrec.core.errors import SocialrecError
from socialrec.core.protocols import State
from socialrec.data.aggregation import aggregate_interactions, deduplicate_links
from socialrec.data.vocabulary import encode_ids
from socialrec.persistence.artifact import ModelArtifact
from socialrec.recommend.fold_in import fold_in_dataset
from socialrec.recommend.update_log import Ids, UpdateLog, apply_interactions, apply_links

log = logging.getLogger(__name__)

EMPTY_INTERACTIONS = pl.DataFrame(schema={"user": pl.String, "item": pl.String})
EMPTY_LINKS = pl.DataFrame(
    schema={"truster": pl.String, "trustee": pl.String, "weight": pl.Float64}
)


def extend_artifact(
    artifact: ModelArtifact, interactions: pl.DataFrame | None, links: pl.DataFrame | None
) -> ModelArtifact:
    """Return `artifact` with these rows, for their users only. New users get the next indices."""
    interactions = prepare_interactions(artifact, interactions)
    links = EMPTY_LINKS if links is None or links.is_empty() else deduplicate_links(links)
    ids = get_ids(artifact)
    users = aggregate_interactions(interactions)["user"]
    ids = ids._replace(users=append_ids(append_ids(ids.users, users), links["truster"]))
    _report_unseen_ids(interactions["item"], ids.items, "ratings")
    _report_unseen_ids(links["trustee"], ids.users, "links")
    changes, update_log = merge_rows(artifact, ids, interactions, links)
    fitted = fold_in_dataset(artifact.fitted, len(ids.users), *changes)
    if fitted is not artifact.fitted:
        fitted = dataclasses.replace(fitted, update_log=update_log.to_state())
    return dataclasses.replace(artifact, fitted=fitted, users=ids.users.to_frame().to_arrow())


def get_ids(artifact: ModelArtifact) -> Ids:
    return Ids(*(pl.Series("id", table["id"]) for table in (artifact.users, artifact.items)))


def append_ids(known_ids: pl.Series, *columns: pl.Series) -> pl.Series:
    """Return `known_ids`, and then the other ids of `columns`, sorted."""
    ids = pl.concat(columns).unique()
    return pl.concat([known_ids, ids.filter(~ids.is_in(known_ids.implode())).sort()])


def prepare_interactions(artifact: ModelArtifact, rows: pl.DataFrame | None) -> pl.DataFrame:
    """Return the columns of parsed `rows` that the model can use."""
    if rows is None or rows.is_empty():
        return EMPTY_INTERACTIONS
    if "rating" in rows.columns and not artifact.fitted.dataset.has_ratings:
        log.warning("the model has no ratings, so each new rating counts as a plain interaction")
        rows = rows.drop("rating")
    return rows.drop("event", strict=False)


def merge_rows(
    artifact: ModelArtifact, ids: Ids, interactions: pl.DataFrame, links: pl.DataFrame
) -> tuple[tuple[Interactions, Links], UpdateLog]:
    """Return the model's tables with the new rows whose ids are in `ids`, and its new log."""
    dataset = artifact.fitted.dataset
    update_log = UpdateLog.from_state(artifact.fitted.update_log).record_training_data(dataset, ids)
    new_rows = Interactions(**_encode_rows(interactions, user=ids.users, item=ids.items))
    new_links = Links(**_encode_rows(links, truster=ids.users, trustee=ids.users))
    all_rows, update_log = apply_interactions(dataset, new_rows, update_log, ids)
    all_links, update_log = apply_links(dataset.links, new_links, update_log)
    return (all_rows, all_links), update_log


def _encode_rows(rows: pl.DataFrame, **ids_by_column: pl.Series) -> State:
    """Return the columns as arrays, with indices for ids, and without the rows of unseen ids."""
    rows = rows.with_columns(encode_ids(name, ids) for name, ids in ids_by_column.items())
    rows = rows.filter(pl.all_horizontal(pl.col(*ids_by_column) != UNKNOWN))
    rows = rows.with_columns(pl.exclude(*ids_by_column).cast(pl.Float64))
    return {column.name: column.to_numpy() for column in rows}


def _report_unseen_ids(ids: pl.Series, known_ids: pl.Series, table_name: str) -> None:
    unseen_count = len(ids) - ids.is_in(known_ids.implode()).sum()
    if len(ids) and unseen_count == len(ids):
        raise SocialrecError(f"the model has seen no {ids.name} of the new {table_name}")
    if unseen_count:
        log.warning(
            "dropped %d of the new %s, whose %s is unseen", unseen_count, table_name, ids.name
        )
