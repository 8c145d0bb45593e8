"""Updating a model with new interactions, links and items, and deleting users from it."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from socialrec.api.inspection import build_reading_config
from socialrec.api.new_users import (
    EMPTY_LINKS,
    append_ids,
    get_ids,
    merge_rows,
    prepare_interactions,
)
from socialrec.core.dataset import UNKNOWN
from socialrec.core.errors import SocialrecError
from socialrec.core.updates import IncrementalModel
from socialrec.data.aggregation import aggregate_interactions, deduplicate_links
from socialrec.data.config import DataConfig
from socialrec.data.reading import Source, parse_source
from socialrec.data.reading.items import read_items
from socialrec.data.reading.names import LINKS, RATINGS, TableSchema
from socialrec.data.reading.values import normalize_integer_ids
from socialrec.data.validation import check_id_format
from socialrec.features.item_table import build_item_attributes
from socialrec.persistence.artifact import ModelArtifact
from socialrec.recommend import updates
from socialrec.recommend.discovery import prepare_discovery
from socialrec.recommend.merging import compare_datasets
from socialrec.recommend.update_log import Ids, UpdateLog

log = logging.getLogger(__name__)

INHERITED_SETTINGS = "id_type", "event_weights", "missing_rating_value"
ITEM_TABLE_SETTINGS = "item_column", "item_id_column", "title_column"
"""The layout does not describe the item table."""


def update_artifact(
    artifact: ModelArtifact,
    interactions: Source | None = None,
    trust: Source | None = None,
    items: Source | None = None,
    delete_users: pl.Series | None = None,
    settings: Mapping[str, Any] | None = None,
) -> ModelArtifact:
    """Return one model with the new rows and without `delete_users`, whose new rows are dropped."""
    if all(argument is None for argument in (interactions, trust, items, delete_users)):
        raise SocialrecError("update needs interactions, trust, items or delete_users")
    if not isinstance(artifact.fitted.model, IncrementalModel):
        raise SocialrecError(
            f"{artifact.fitted.spec.name} cannot be updated: its class has no update_from method. "
            "Add one, or fit the model again"
        )
    config = _inherit_settings(artifact, build_reading_config(settings), INHERITED_SETTINGS)
    rows = prepare_interactions(artifact, _read_rows(artifact, interactions, RATINGS, config))
    links = _prepare_links(artifact, _read_rows(artifact, trust, LINKS, config))
    item_rows = _read_item_rows(artifact, items, config)
    deleted_ids = pl.Series("user", [] if delete_users is None else delete_users, pl.String)
    if config.id_type == "integer":
        deleted_ids = normalize_integer_ids(deleted_ids)
    elif config.id_type is None:
        user_columns = rows["user"], links["truster"], links["trustee"], deleted_ids
        _check_id_formats(get_ids(artifact), user_columns, (rows["item"], item_rows["id"]))

    if best_epoch := artifact.result.best_epoch:  # the pipeline saves the limit on epochs
        spec = artifact.fitted.spec.replace_train(epochs=best_epoch)
        artifact = _replace_fitted(artifact, spec=spec)
    rows = rows.filter(~pl.col("user").is_in(deleted_ids.implode()))
    links = links.filter(
        ~pl.any_horizontal(pl.col("truster", "trustee").is_in(deleted_ids.implode()))
    )
    artifact = _add_rows(_delete_users(artifact, deleted_ids), rows, links, item_rows)
    if updates.FOLLOWEE_SCORER_KEY in artifact.fitted.dataset.features:  # or it would be trained
        prepare_discovery(artifact.fitted.dataset)
    return artifact


def _inherit_settings(
    artifact: ModelArtifact, config: DataConfig, keys: tuple[str, ...]
) -> DataConfig:
    saved = artifact.settings.get("data", {})
    return config.replace(**{key: saved.get(key) for key in keys if getattr(config, key) is None})


def _read_rows(
    artifact: ModelArtifact, source: Source | None, schema: TableSchema, config: DataConfig
) -> pl.DataFrame | None:
    if source is None:
        return None
    layout = artifact.layout.get(schema.name)
    return parse_source(source, schema, config, layout=layout, allow_empty=True).frame


def _read_item_rows(
    artifact: ModelArtifact, source: Source | None, config: DataConfig
) -> pl.DataFrame:
    if source is None:
        return pl.DataFrame(schema={"id": pl.String})
    schema = pl.DataFrame(artifact.items).schema if artifact.items.num_columns > 1 else None
    config = _inherit_settings(artifact, config, ITEM_TABLE_SETTINGS)
    known_ids = get_ids(artifact).items[UNKNOWN + 1 :]
    return read_items(source, config, known_ids, schema, allow_empty=True).frame


def _prepare_links(artifact: ModelArtifact, links: pl.DataFrame | None) -> pl.DataFrame:
    """Return one row for each pair, mirrored if the model's links are undirected."""
    if links is None or links.is_empty():
        return EMPTY_LINKS
    if (control := artifact.fitted.dataset.graphs_config.trust) != "real":
        raise SocialrecError(f"a model trained with graphs.trust={control} cannot take new links")
    links = deduplicate_links(links.filter(pl.col("truster") != pl.col("trustee")))
    if not artifact.settings.get("filter", {}).get("undirected"):
        return links
    mirrored = links.with_columns(truster="trustee", trustee="truster")
    return pl.concat([links, mirrored.join(links, ["truster", "trustee"], "anti")])


def _check_id_formats(
    known: Ids, user_columns: tuple[pl.Series, ...], item_columns: tuple[pl.Series, ...]
) -> None:
    """Otherwise "8.0" would be added beside "8", or would fail to delete it."""
    for role, known_ids, columns in zip(
        ("user", "item"), known, (user_columns, item_columns), strict=True
    ):
        if len(ids := pl.concat(columns).alias(role)):
            check_id_format(ids, known_ids[UNKNOWN + 1 :], "the update", "the model")


def _delete_users(artifact: ModelArtifact, deleted_ids: pl.Series) -> ModelArtifact:
    fitted, ids = artifact.fitted, get_ids(artifact)
    is_kept = ~ids.users.is_in(deleted_ids.implode()).fill_null(False)
    deleted_count = len(is_kept) - is_kept.sum()
    if unknown_count := deleted_ids.n_unique() - deleted_count:
        log.warning("users to delete whom the model does not have: %d", unknown_count)
    if not deleted_count:
        return artifact
    log.info("deleting %d users", deleted_count)
    new_index = np.where(is_kept, is_kept.to_numpy().cumsum() - 1, UNKNOWN).astype(np.int32)
    update_log = UpdateLog.from_state(fitted.update_log).record_training_data(fitted.dataset, ids)
    users = ids.users.filter(is_kept).to_frame().to_arrow()
    artifact = dataclasses.replace(
        artifact, fitted=updates.delete_users(fitted, new_index), users=users
    )
    return _replace_fitted(artifact, update_log=update_log.renumber_users(new_index).to_state())


def _add_rows(
    artifact: ModelArtifact, rows: pl.DataFrame, links: pl.DataFrame, item_rows: pl.DataFrame
) -> ModelArtifact:
    fitted, old, ids = artifact.fitted, artifact.fitted.dataset, get_ids(artifact)
    # As in `fit`, a row that adds no interaction or link adds no id either.
    pairs, follows = aggregate_interactions(rows), links.filter(pl.col("weight") > 0)
    ids = Ids(
        append_ids(ids.users, pairs["user"], follows["truster"], follows["trustee"]),
        append_ids(ids.items, pairs["item"], item_rows["id"]),
    )
    old_items = pl.DataFrame(artifact.items)
    items = _upsert_items(old_items, ids.items, item_rows)
    (interactions, all_links), update_log = merge_rows(artifact, ids, rows, links)
    dataset = updates.derive_dataset(
        old,
        user_count=len(ids.users),
        item_count=len(ids.items),
        interactions=interactions,
        links=all_links,
        item_attributes=build_item_attributes(items.to_arrow()),
        unlisted_item_count=0,
    )
    change = compare_datasets(old, dataset)
    if not (fitted.base or len(change.users)) and items.equals(old_items):
        unchanged_log = UpdateLog.from_state(fitted.update_log)
        update_log = unchanged_log._replace(removed_links=update_log.removed_links)
        return _replace_fitted(artifact, update_log=update_log.to_state())
    log.info(
        "new or changed: %d interactions, %d links; new: %d users, %d items",
        *(len(change.interactions), len(change.links)),
        *(dataset.user_count - old.user_count, dataset.item_count - old.item_count),
    )
    artifact = dataclasses.replace(
        artifact,
        fitted=updates.update_model(fitted, dataset),
        users=ids.users.to_frame().to_arrow(),
        items=items.to_arrow(),
    )
    return _replace_fitted(artifact, update_log=update_log.to_state())


def _upsert_items(old: pl.DataFrame, ids: pl.Series, rows: pl.DataFrame) -> pl.DataFrame:
    """Return one row for each of `ids`. A null in `rows` clears a value; other columns stay."""
    items = pl.concat([old, ids[old.height :].to_frame(), rows.clear()], how="diagonal")
    if rows.width == 1:
        return items
    return items.update(rows, on="id", include_nulls=True, maintain_order="left")


def _replace_fitted(artifact: ModelArtifact, **changes: Any) -> ModelArtifact:
    return dataclasses.replace(artifact, fitted=dataclasses.replace(artifact.fitted, **changes))
