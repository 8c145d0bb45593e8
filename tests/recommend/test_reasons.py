import dataclasses

import numpy as np
import polars as pl
import pytest

from socialrec.core.protocols import ScoredItems
from socialrec.core.query import Query
from socialrec.recommend.lists import recommend_items
from socialrec.recommend.reasons import Reason, find_reasons
from tests.site_data import LINKS, RATINGS, fit_site_model


class AdditiveScorer:
    """An item gains its co-occurrences with each history item, and 50 for each followee's row."""

    def __init__(self, dataset):
        rows = dataset.interactions
        self.ratings = np.zeros((dataset.user_count, dataset.item_count))
        self.ratings[rows.user, rows.item] = rows.rating
        self.cooccurrence = (self.ratings > 0).T.astype(float) @ (self.ratings > 0)
        self.profile_count = 0

    def score_profiles(self, profiles, query):
        items = query.candidates
        items = np.arange(1, len(self.cooccurrence)) if items is None else items
        for index in range(len(profiles.user)):
            self.profile_count += 1
            profile = profiles.select_profiles(np.array([index]))
            scores = self.cooccurrence[profile.history.item].sum(0)
            scores += 50 * (self.ratings[profile.links.trustee] > 0).sum(0)
            yield ScoredItems(profile.user, items, scores[None, items])


@pytest.fixture
def fitted():
    fitted = fit_site_model("popular")._fitted
    return dataclasses.replace(fitted, model=AdditiveScorer(fitted.dataset))


def test_effects_are_the_terms_of_an_additive_score(fitted):
    query, scorer, links = Query(np.arange(1, 20), 45), fitted.model, fitted.dataset.links
    lists = recommend_items(fitted, query)
    kinds = set()
    for user, item, reasons in zip(
        lists.user, lists.item, find_reasons(fitted, query, lists), strict=True
    ):
        followees = links.trustee[links.truster == user]
        expected = {followee for followee in followees if scorer.ratings[followee, item] >= 3}
        actual = {reason.followee for reason in reasons if reason.kind == "followee"}
        assert actual <= expected and len(actual) == min(len(expected), 3)
        for reason in reasons:
            kinds.add(reason.kind)
            if reason.kind == "history":
                assert scorer.ratings[user, reason.item] >= 3
                assert reason.effect == scorer.cooccurrence[reason.item, item] > 0
            elif reason.kind == "followee":
                assert reason.effect == 50
        assert reasons == sorted(reasons, key=lambda reason: -(reason.effect or 0))
    assert kinds >= {"history", "followee"}


def test_a_long_history_is_tested_in_part(fitted):
    user = fitted.dataset.by_user.degree.argmax()
    query, scorer = Query(np.array([user]), 1), fitted.model
    lists = recommend_items(fitted, query)
    [reasons] = find_reasons(fitted, query, lists)
    assert scorer.profile_count <= 9 < fitted.dataset.by_user.degree[user]
    terms = scorer.cooccurrence[scorer.ratings[user] >= 3, lists.item[0]]
    assert max(r.effect for r in reasons if r.kind == "history") >= np.quantile(terms, 0.9)


def test_a_score_that_no_liked_row_explains_names_nobody(fitted):
    rows = fitted.dataset.interactions
    dislike = rows[np.flatnonzero(rows.rating == 1)[:1]]
    visitor = np.array([fitted.dataset.user_count], np.int32)
    query = Query(visitor, 1000, interactions=dataclasses.replace(dislike, user=visitor))
    lists = recommend_items(fitted, query)
    expected = [
        [Reason("profile", effect=score) if score else Reason("trending")] for score in lists.score
    ]
    assert find_reasons(fitted, query, lists) == expected


@pytest.mark.parametrize("name", ["item-knn", "ease", "ials", "sr-bs-plus"])
def test_removing_a_stated_reason_lowers_the_score(name):
    model = fit_site_model(name)
    history = dict(RATINGS.filter(user="u1").select("item", "rating").rows())
    trust = LINKS.filter(truster="u1")["trustee"].to_list()
    lists = model.recommend("zoe", 4, history=history, trust=trust, explain=True)
    for item, score, reasons in lists.select("item", "score", "reasons").rows():
        for reason in reasons:
            assert reason["item"] in history or reason["followee"] in trust
            [lower_score] = model.recommend(
                "zoe",
                candidates=[item],
                history={key: value for key, value in history.items() if key != reason["item"]},
                trust=[followee for followee in trust if followee != reason["followee"]],
            )["score"]
            assert lower_score < score
            assert score - lower_score == pytest.approx(reason["effect"], abs=1e-4 * abs(score))


@pytest.mark.parametrize(("name", "expected"), [("bias", "model"), ("popular", "trending")])
def test_a_model_that_reads_no_history_says_so(name, expected):
    lists = fit_site_model(name).recommend(["u1", "nobody"], 1, explain=True)
    kinds = lists.select(pl.col("reasons").list.item().struct.field("kind")).to_series()
    assert kinds.to_list() == [expected, "trending"]
