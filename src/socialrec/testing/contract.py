"""What every model that predicts ratings must do, and the checks that all models share."""

import copy
import dataclasses
import sys
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pytest

from socialrec.core.dataset import UNKNOWN, Dataset, Interactions, Links
from socialrec.core.protocols import FitContext, FitResult, Updatable
from socialrec.core.query import Query
from socialrec.models.registry import load_model_class
from socialrec.models.spec import ModelSpec
from socialrec.persistence.artifact import ModelArtifact, load_artifact, save_artifact
from socialrec.recommend.explanations import explain_prediction
from socialrec.recommend.fitted import FittedModel
from socialrec.recommend.fold_in import add_users
from socialrec.recommend.lists import recommend_items
from socialrec.recommend.predictions import evaluate_rmse, predict_columns, predict_ratings
from socialrec.testing.synthetic_data import make_biased_ratings

DATASET, VALIDATION = make_biased_ratings()
MAX_RMSE = 0.5 * float(VALIDATION.get_ratings().std())


def fit_model(spec: ModelSpec, dataset: Dataset, context: FitContext) -> ModelArtifact:
    """Train on a copy of `dataset`. The ids are the indices, as text."""
    dataset = dataset.replace()
    model = spec.create_model(dataset)
    result: FitResult = model.fit(context)
    counts = dataset.user_count, dataset.item_count
    users, items = (pa.table({"id": [None, *map(str, range(1, count))]}) for count in counts)
    return ModelArtifact(FittedModel(spec, dataset, model), users, items, result, spec.to_json())


def predict_validation(fitted: FittedModel) -> np.ndarray:
    return predict_ratings(fitted, VALIDATION.user, VALIDATION.item)


def copy_shared_state(dataset: Dataset, validation: Interactions) -> Any:
    """Return a copy of what a fit must not change: its inputs and the global generators."""
    torch = sys.modules.get("torch")
    inputs = [table.get_columns() for table in (dataset.interactions, dataset.links, validation)]
    generators = np.random.get_state(), torch and torch.get_rng_state().numpy()  # noqa: NPY002
    return copy.deepcopy([inputs, generators])


def reload_artifact(artifact: ModelArtifact, directory: Path) -> ModelArtifact:
    spec = artifact.fitted.spec
    save_artifact(artifact, directory)
    loaded = load_artifact(directory, model_class=None if spec.is_built_in else spec.model_class)
    assert (loaded.fitted.spec.config, loaded.result) == (spec.config, artifact.result)
    return loaded


def check_lists(fitted: FittedModel) -> None:
    """Assert that lists are ordered, new to their users and within the candidates."""
    dataset = fitted.dataset
    query = Query(np.arange(dataset.user_count), 5, np.arange(2, dataset.item_count, 2))
    lists = recommend_items(fitted, query)
    seen = set(zip(dataset.interactions.user, dataset.interactions.item, strict=True))
    listed = list(zip(lists.user, lists.item, strict=True))
    assert len(listed) == len(set(listed) - seen) > 4.5 * dataset.user_count
    assert (lists.item % 2 == 0).all() and UNKNOWN not in lists.item
    assert (np.diff(lists.score)[lists.rank[1:] > 1] <= 0).all()
    alone = recommend_items(fitted, dataclasses.replace(query, users=np.array([7])))
    np.testing.assert_allclose(alone.score, lists.score[lists.user == 7], atol=1e-4)
    assert len(recommend_items(fitted, Query(query.users, 5, lists.item[:0])).item) == 0


class BaseContract:
    model_name: ClassVar[str]
    """A built-in name, or `module:Class`."""
    model_settings: ClassVar[dict[str, Any]] = {}
    train_settings: ClassVar[dict[str, Any]] = {}
    """Both are for about 2,000 rows, where a default may be slow or learn too little."""

    @classmethod
    def create_spec(cls, objective: str = "rating", **train_settings: Any) -> ModelSpec:
        """Skip the calling test if the model cannot train for `objective`."""
        if objective not in load_model_class(cls.model_name).config_class.objectives:
            pytest.skip(f"the model has no objective {objective}")
        train = {"device": "cpu", "batch_size": 128, **cls.train_settings, **train_settings}
        model = {"name": cls.model_name, **cls.model_settings}
        return ModelSpec.resolve(model, train | {"objective": objective})

    def test_settings_survive_json(self) -> None:
        spec = self.create_spec(load_model_class(self.model_name).config_class.objectives[0])
        sections = spec.to_json()
        assert ModelSpec.resolve(sections["model"], sections["train"]) == spec


class RatingContract(BaseContract):
    """For `train.objective=rating`."""

    @pytest.fixture(scope="class")
    @classmethod
    def artifact(cls) -> ModelArtifact:
        return fit_model(cls.create_spec(), DATASET, FitContext(VALIDATION))

    @pytest.fixture
    def fitted(self, artifact: ModelArtifact) -> FittedModel:
        return artifact.fitted

    def test_learns_user_and_item_biases(self, fitted: FittedModel) -> None:
        assert evaluate_rmse(fitted, VALIDATION) < MAX_RMSE

    def test_learns_without_links(self) -> None:
        context = FitContext(VALIDATION, needs_lists=False)
        fitted = fit_model(self.create_spec(), DATASET.replace(links=Links()), context).fitted
        assert evaluate_rmse(fitted, VALIDATION) < MAX_RMSE

    def test_learns_ratings_among_unrated_rows(self) -> None:
        if "ranking" not in (spec := self.create_spec()).config.objectives:
            pytest.skip("the model gets the rated rows only")
        unrated = dataclasses.replace(VALIDATION, rating=np.full(len(VALIDATION), np.nan))
        dataset = DATASET.replace(interactions=DATASET.interactions.upsert_rows(unrated))
        fitted = fit_model(spec, dataset, FitContext(VALIDATION, needs_lists=False)).fitted
        assert evaluate_rmse(fitted, VALIDATION) < MAX_RMSE

    def test_refits_without_validation_rows(self, artifact: ModelArtifact) -> None:
        spec = self.create_spec(epochs=artifact.result.best_epoch)
        context = FitContext(None, artifact.result.selected_hyperparameters, needs_lists=False)
        assert evaluate_rmse(fit_model(spec, DATASET, context).fitted, VALIDATION) < MAX_RMSE

    def test_repeats_from_its_seed_and_changes_no_input(self, fitted: FittedModel) -> None:
        before = copy_shared_state(DATASET, VALIDATION)
        again = fit_model(self.create_spec(), DATASET, FitContext(VALIDATION, needs_lists=False))
        np.testing.assert_equal(copy_shared_state(DATASET, VALIDATION), before)
        np.testing.assert_equal(predict_validation(again.fitted), predict_validation(fitted))

    def test_a_prediction_depends_on_its_pair_alone(self, fitted: FittedModel) -> None:
        expected, users, items = predict_validation(fitted), VALIDATION.user, VALIDATION.item
        order = np.random.default_rng(0).permutation(len(users))
        shuffled = predict_ratings(fitted, users[order], items[order])
        np.testing.assert_allclose(shuffled, expected[order], atol=1e-5)
        alone = [predict_ratings(fitted, users[[n]], items[[n]])[0] for n in range(10)]
        np.testing.assert_allclose(alone, expected[:10], atol=1e-5)

    def test_predicts_for_unknown_ids_and_for_no_pairs(self, fitted: FittedModel) -> None:
        users, items = np.array([UNKNOWN, 5, UNKNOWN]), np.array([5, UNKNOWN, UNKNOWN])
        ratings = predict_ratings(fitted, users, items)
        assert np.isfinite(ratings).all()
        assert ratings[2] == pytest.approx(DATASET.scale.mean, abs=1.5)  # the scale ends 2 from it
        assert len(predict_columns(fitted, users[:0], items[:0])["prediction"]) == 0

    def test_lists_are_ordered_unrated_and_within_the_candidates(self, fitted: FittedModel) -> None:
        check_lists(fitted)

    def test_an_explanation_adds_up_to_the_prediction(self, fitted: FittedModel) -> None:
        contributions, _ = explain_prediction(fitted, VALIDATION.user[0], VALIDATION.item[0])
        total = sum(contribution.effect for contribution in contributions)
        assert total == pytest.approx(predict_validation(fitted)[0], abs=1e-4)

    def test_answers_the_same_after_save_and_load(
        self, artifact: ModelArtifact, tmp_path: Path
    ) -> None:
        query = Query(np.arange(DATASET.user_count), 5)
        loaded = reload_artifact(artifact, tmp_path / "model")
        actual, expected = (
            [
                predict_columns(a.fitted, VALIDATION.user, VALIDATION.item),
                recommend_items(a.fitted, query),
            ]
            for a in (loaded, artifact)
        )
        np.testing.assert_equal(actual, expected)

    def test_a_new_user_changes_no_other_answer(self, fitted: FittedModel) -> None:
        if not isinstance(fitted.model, Updatable):
            pytest.skip("the model has no fold_in_users")
        expected, user, items = predict_validation(fitted), DATASET.user_count, np.arange(2, 40)
        interactions = Interactions(np.full_like(items, user), items, np.full(len(items), 4.5))
        links = Links(np.array([user, user]), np.array([5, 6]))
        extended = add_users(fitted, user + 1, interactions, links)
        ratings = predict_ratings(extended, np.full(40, user), np.arange(40, 80))
        assert abs(ratings.mean() - DATASET.scale.mean) < 1.7
        lists = recommend_items(fitted, Query(np.array([user]), 5, interactions=interactions))
        assert len(lists.item) == len(np.setdiff1d(lists.item, items)) == 5
        for model in (fitted, extended):
            np.testing.assert_equal(predict_validation(model), expected)
