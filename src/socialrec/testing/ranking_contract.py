"""What every model that trains for ranking must do."""

import dataclasses
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest

from socialrec.core.dataset import UNKNOWN, Dataset, Interactions, Links
from socialrec.core.errors import SocialrecError
from socialrec.core.metric_names import Metric
from socialrec.core.protocols import FitContext, ProfileScorer
from socialrec.core.query import Query
from socialrec.persistence.artifact import ModelArtifact
from socialrec.recommend.fitted import FittedModel
from socialrec.recommend.lists import recommend_items
from socialrec.recommend.predictions import predict_ratings
from socialrec.recommend.validation import create_fit_context, evaluate_lists
from socialrec.testing.contract import (
    BaseContract,
    check_lists,
    copy_shared_state,
    fit_model,
    reload_artifact,
)
from socialrec.testing.synthetic_data import make_community_clicks

CLICKS, HELD_OUT_CLICKS = make_community_clicks()
ALL_USERS = Query(np.arange(CLICKS.user_count), 5)
METRIC = Metric("ndcg", 10)
MIN_PERSONALIZED_NDCG, MIN_POPULAR_NDCG = 0.35, 0.1
"""Random lists reach about 0.07, and popular ones about 0.12."""
KNOWN_USER = 10
"""One with interactions and links."""


def score_all_items(fitted: FittedModel, query: Query) -> np.ndarray:
    """Return the scores of the last user of `query` by item, with NaN for those not listed."""
    item_count = fitted.dataset.item_count
    lists = recommend_items(fitted, dataclasses.replace(query, n=item_count, exhaustive=True))
    scores, rows = np.full(item_count, np.nan), lists.user == query.users[-1]
    scores[lists.item[rows]] = lists.score[rows]
    return scores


class RankingContract(BaseContract):
    """For `train.objective=ranking`."""

    is_personalized: ClassVar[bool] = True
    has_user_weights: ClassVar[bool] = False
    """Whether it stores something for each user, which a visitor with the same data lacks."""

    @classmethod
    def fit_ranker(cls, dataset: Dataset, validation: Interactions) -> ModelArtifact:
        spec = cls.create_spec("ranking")
        return fit_model(spec, dataset, create_fit_context(spec, dataset, validation))

    def check_accuracy(self, fitted: FittedModel) -> None:
        minimum = MIN_PERSONALIZED_NDCG if self.is_personalized else MIN_POPULAR_NDCG
        assert evaluate_lists(fitted, HELD_OUT_CLICKS, METRIC) > minimum

    @pytest.fixture(scope="class")
    @classmethod
    def ranking_artifact(cls) -> ModelArtifact:
        return cls.fit_ranker(CLICKS, HELD_OUT_CLICKS)

    @pytest.fixture
    def ranker(self, ranking_artifact: ModelArtifact) -> FittedModel:
        return ranking_artifact.fitted

    @pytest.fixture
    def profile_scorer(self, ranker: FittedModel) -> FittedModel:
        if not isinstance(ranker.model, ProfileScorer):
            pytest.skip("the model has no score_profiles")
        return ranker

    def test_ranks_without_ratings_and_predicts_none(self, ranker: FittedModel) -> None:
        self.check_accuracy(ranker)
        with pytest.raises(SocialrecError, match="predict ratings"):
            predict_ratings(ranker, HELD_OUT_CLICKS.user, HELD_OUT_CLICKS.item)

    def test_refits_on_mixed_rows_without_links(self, ranking_artifact: ModelArtifact) -> None:
        result, (dataset, _) = ranking_artifact.result, make_community_clicks(rated_share=0.5)
        spec = self.create_spec("ranking", epochs=result.best_epoch)
        context = FitContext(None, result.selected_hyperparameters)
        self.check_accuracy(fit_model(spec, dataset.replace(links=Links()), context).fitted)

    def test_ranking_repeats_from_its_seed_and_changes_no_input(self, ranker: FittedModel) -> None:
        before = copy_shared_state(CLICKS, HELD_OUT_CLICKS)
        again = self.fit_ranker(CLICKS, HELD_OUT_CLICKS).fitted
        np.testing.assert_equal(copy_shared_state(CLICKS, HELD_OUT_CLICKS), before)
        actual, expected = (recommend_items(fitted, ALL_USERS) for fitted in (again, ranker))
        np.testing.assert_equal(actual, expected)

    def test_ranked_lists_are_ordered_new_and_within_the_candidates(
        self, ranker: FittedModel
    ) -> None:
        check_lists(ranker)

    def test_ranks_the_same_after_save_and_load(
        self, ranking_artifact: ModelArtifact, tmp_path: Path
    ) -> None:
        artifacts = reload_artifact(ranking_artifact, tmp_path / "model"), ranking_artifact
        actual, expected = (recommend_items(a.fitted, ALL_USERS) for a in artifacts)
        np.testing.assert_equal(actual, expected)

    def test_a_user_without_data_gets_popular_items(self, ranker: FittedModel) -> None:
        lists = recommend_items(ranker, Query(np.array([UNKNOWN]), 10))
        degree = CLICKS.by_item.degree
        assert len(lists.item) == 10
        assert degree[lists.item].mean() > np.quantile(degree, 0.7)

    def test_a_visitor_is_ranked_like_a_known_user(self, profile_scorer: FittedModel) -> None:
        visitor, before = CLICKS.user_count + 3, recommend_items(profile_scorer, ALL_USERS)
        rows = CLICKS.interactions[CLICKS.interactions.user == KNOWN_USER]
        links = CLICKS.links[CLICKS.links.truster == KNOWN_USER]
        query = Query(
            np.array([visitor]),
            interactions=dataclasses.replace(rows, user=np.full_like(rows.user, visitor)),
            links=dataclasses.replace(links, truster=np.full_like(links.truster, visitor)),
        )
        actual = score_all_items(profile_scorer, query)
        expected = score_all_items(profile_scorer, Query(np.array([KNOWN_USER])))
        is_listed = ~np.isnan(expected)
        if self.has_user_weights:
            assert np.corrcoef(actual[is_listed], expected[is_listed])[0, 1] > 0.8
        else:
            np.testing.assert_allclose(actual, expected, atol=1e-4)
        np.testing.assert_equal(recommend_items(profile_scorer, ALL_USERS), before)

    def test_a_score_depends_on_no_other_candidate_or_profile(
        self, profile_scorer: FittedModel
    ) -> None:
        expected = score_all_items(profile_scorer, Query(np.array([KNOWN_USER])))
        candidates = np.arange(1, CLICKS.item_count, 3)
        query = Query(np.arange(KNOWN_USER + 1), candidates=candidates)
        actual = score_all_items(profile_scorer, query)
        assert np.isfinite(expected[candidates]).sum() > len(candidates) / 2
        np.testing.assert_allclose(actual[candidates], expected[candidates], atol=1e-4)
