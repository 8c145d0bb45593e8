"""The public `fit` function."""

from collections.abc import Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from socialrec.api.arguments import (
    drop_null_settings,
    expand_path,
    reject_settings,
    validate_table_settings,
)
from socialrec.api.recommender import Recommender
from socialrec.core.errors import SocialrecError
from socialrec.data.config import DataConfig, SplitConfig
from socialrec.data.download import import_tables
from socialrec.data.reading import Source
from socialrec.persistence.artifact import ModelArtifact
from socialrec.workflow.fitting import fit_and_refit
from socialrec.workflow.params import Params

FIT_DEFAULTS = {"filter.min_ratings": 0, "split.test": 0}
PIPELINE_KEYS = "split.test", "split.end", "split.refit", "recommend.", "evaluate."


def fit(
    ratings: Source,
    trust: Source | None = None,
    *,
    items: Source | None = None,
    valid: Source | None = None,
    settings: Mapping[str, Any] | None = None,
    checkpoints: str | PathLike[str] | None = None,
) -> Recommender:
    """Train a model on interactions and, if there are any, links and item attributes.

    It trains twice: without the validation rows, to choose the number of epochs, and then on every
    interaction. Progress goes to the `socialrec` logger at level INFO.

    Args:
        ratings: A path, or a pandas, polars or Arrow table: user, item and optionally rating,
            count, event type and time.
        trust: The same, with truster, trustee and optionally weight and time.
        items: The same, with an item's id and any title, categories, tags and numbers.
        valid: Validation rows. By default a tenth of `ratings`: the latest, if they have times.
        settings: Keys of `params.yaml`, such as `{"model.name": "sr-bs", "model.d": 64}`.
        checkpoints: A directory from which a killed fit can resume. Checkpoints hold weights, so
            a fit that succeeds deletes its own.

    Raises:
        SocialrecError: The input is invalid, or a setting is invalid or would have no effect.
    """
    return Recommender(
        fit_tables(ratings, trust, valid, settings, expand_path(checkpoints), items=items)
    )


def fit_tables(
    ratings: Source,
    trust: Source | None,
    valid: Source | None,
    settings: Mapping[str, Any] | None,
    checkpoint_directory: Path | None,
    output_directory: Path | None = None,
    *,
    items: Source | None = None,
) -> ModelArtifact:
    """Validate the arguments of `fit`, and pass them to `fit_and_refit`."""
    settings = drop_null_settings(settings)
    reject_settings(settings, PIPELINE_KEYS, "on fit: it is a setting of the pipeline")
    validate_table_settings(settings, trust, valid, items)
    params = Params(FIT_DEFAULTS | settings)
    params.validate()
    if params.get_config(SplitConfig).by == "user":
        raise SocialrecError("split.by=user has no effect on fit, which holds out no test users")
    read_tables = partial(
        import_tables, ratings, trust, valid, params.get_config(DataConfig), items
    )
    return fit_and_refit(params, read_tables, checkpoint_directory, output_directory)
