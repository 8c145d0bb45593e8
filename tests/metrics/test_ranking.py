"""Ranking metrics, against trec_eval and a worked example."""

import math

import numpy as np
import polars as pl
import pytest
import pytrec_eval

from socialrec import SocialrecError
from socialrec.candidates.top_k import Recommendations
from socialrec.core.metric_names import Metric
from socialrec.metrics.list_report import compute_list_report
from socialrec.metrics.ranking import compute_user_metrics, find_ranks


@pytest.mark.parametrize("k", [1, 5, 20])
@pytest.mark.parametrize("seed", range(3))
def test_each_users_metrics_equal_those_of_trec_eval(k, seed):
    rng, users, items = np.random.default_rng(seed), np.arange(40), np.arange(1, 31)
    scores = np.where(rng.random((40, 30)) < 0.4, -np.inf, rng.random((40, 30)))
    lists = Recommendations.from_scores(users, items, scores, 25)
    # Some users have more relevant items than k, and some of those are outside the catalog.
    relevant = {user: rng.choice(40, rng.integers(1, 26), replace=False) + 1 for user in users}
    pairs = rng.permutation([(user, item) for user in users for item in relevant[user]])
    actual = compute_user_metrics(pairs[:, 0], find_ranks(lists, *pairs.T), k)

    judgments = {str(user): dict.fromkeys(map(str, relevant[user]), 1) for user in users}
    run = {str(user): {} for user in users}
    for user, rank, item, score in zip(*lists, strict=True):
        if rank <= k:
            run[str(user)][str(item)] = float(score)
    measures = {"recall": f"recall_{k}", "precision": f"P_{k}", "ndcg": f"ndcg_cut_{k}"}
    measures["mrr"] = "recip_rank"
    expected = pytrec_eval.RelevanceEvaluator(judgments, set(measures.values())).evaluate(run)
    for name, measure in measures.items():
        assert actual[name] == pytest.approx([expected[str(user)][measure] for user in users])


def test_the_report_matches_a_worked_example():
    lists = Recommendations(*np.array([[0, 1, 1, 1, 2], [1, 1, 2, 3, 1], [7, 7, 8, 9, 5], [0] * 5]))
    # Ann has one of her two items at rank 3, twice. Bo and Cy share the unknown user's list.
    rows = pl.DataFrame(
        [
            ("ann", "nine", 1, 3, True, 5.0),
            ("ann", "nine", 1, 3, True, 5.0),
            ("ann", "unseen", 1, None, False, 1.0),
            ("bo", "seven", 0, 1, False, None),
            ("cy", "eight", 0, None, False, 2.0),
        ],
        ["user", "item", "user_index", "rank", "known", "rating"],
        orient="row",
    ).with_columns(popular_rank=pl.lit(None, pl.Int64))
    no_lists = Recommendations.concatenate([])
    report = compute_list_report(rows, {"rank": lists, "popular_rank": no_lists}, 2, 10, 4.0)

    ann_ndcg = 0.5 / (1 + 1 / math.log2(3))
    expected = {"ndcg": (ann_ndcg + 1) / 3, "recall": 0.5, "coverage": 0.3, "n": 3}
    assert report["top10"]["all"] == pytest.approx(expected, abs=1e-4)
    assert report["top10"]["high"] == {"ndcg": 0.5, "recall": 1, "coverage": 0.3, "n": 1}
    expected = dict.fromkeys(["recall@2", "ndcg@2", "mrr@2"], 0.3333)
    assert report["ranking"]["all"] == expected | {"precision@2": 0.1667, "coverage": 0.2, "n": 3}
    assert (report["ranking"]["known"]["n"], report["ranking"]["known"]["recall@2"]) == (1, 0)
    assert report["ranking"]["popular"]["all"]["coverage"] == 0


@pytest.mark.parametrize(
    ("text", "expected"), [("RMSE", "rmse"), (" NDCG@05 ", "ndcg@5"), ("Mrr", "mrr@7")]
)
def test_metric_names_are_normalized(text, expected):
    assert str(Metric.parse(text, default_k=7)) == expected


@pytest.mark.parametrize("text", ["", "auc", "rmse@5", "ndcg@", "ndcg@0", "ndcg@1001", "ndcg@²"])
def test_an_unknown_metric_lists_the_choices(text):
    with pytest.raises(SocialrecError, match="choose from rmse, mae, recall@k"):
        Metric.parse(text)
