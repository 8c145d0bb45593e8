import numpy as np
import pytest

from pipeline.paper.study.claims import (
    INCONCLUSIVE,
    REFUTED,
    SUPPORTED,
    Claim,
    evaluate_claim,
    read_claims,
)
from pipeline.paper.study.plan import StudyPlan
from pipeline.paper.study.published import get_published_counts, get_published_errors
from pipeline.paper.study.results import DatasetResults, RunGroup
from socialrec.core.errors import SocialrecError
from tests.clones import ROOT


def create_run_group(error, random_seed, seed_count=1, deviation=0.002):
    """Create runs with 32 user groups of 100 rows, whose mean error is `error`."""
    sizes = error + np.random.default_rng(random_seed).normal(0, deviation, (seed_count, 32))
    sizes += error - sizes.mean(1, keepdims=True)
    data, warm = {"synthetic": False}, {"rmse": error}
    run = {"data": data, "warm": warm, "bias": {"warm": warm}}
    return RunGroup([run | {"sums": {"warm": [[100] * 32, 100 * s, 100 * s**2]}} for s in sizes])


def create_results(dataset="ciao", deviation=0.002, **errors):
    groups = {
        name: create_run_group(e, n, deviation=deviation)
        for n, (name, e) in enumerate(errors.items())
    }
    return DatasetResults(dataset, {name.replace("_", "-"): c for name, c in groups.items()}, [])


LOWER_ERROR_CLAIM = Claim("SR-BS", "", lower=["sr-bs"], references=["pmf", "rste"])


@pytest.mark.parametrize(
    ("pmf", "rste", "verdict"),
    [
        (1.0, 1.0, SUPPORTED),
        (1.0, 0.9001, INCONCLUSIVE),
        (1.0, 0.8999, INCONCLUSIVE),
        (1.0, 0.8, REFUTED),
    ],
)
def test_a_claim_needs_all_of_its_comparisons(pmf, rste, verdict):
    assert (
        evaluate_claim(LOWER_ERROR_CLAIM, [create_results(sr_bs=0.9, pmf=pmf, rste=rste)]).verdict
        == verdict
    )


@pytest.mark.parametrize(
    ("pmf", "rste", "expected"),
    [(1.0, 1.0, True), (1.0, 0.8, True), (0.8, 0.8, False), (1.0, 0.9, False)],
    ids=["supported", "refuted on one seed", "refuted on five seeds", "inconclusive"],
)
def test_a_verdict_that_depends_on_one_seed_is_flagged(pmf, rste, expected):
    groups = {
        "sr-bs": create_run_group(0.9, 0, seed_count=5),
        "pmf": create_run_group(pmf, 1, seed_count=5),
        "rste": create_run_group(rste, 2),
    }
    assert (
        evaluate_claim(LOWER_ERROR_CLAIM, [DatasetResults("ciao", groups, [])]).depends_on_one_seed
        == expected
    )


def test_a_dataset_counts_only_if_it_is_selected_and_has_every_result():
    assert (
        evaluate_claim(LOWER_ERROR_CLAIM, [create_results(sr_bs=0.9, pmf=1.0)]).verdict
        == INCONCLUSIVE
    )
    study = [
        create_results(sr_bs=0.9, pmf=1, rste=1),
        create_results("douban", sr_bs=0.9, pmf=0.8, rste=1),
    ]
    assert evaluate_claim(LOWER_ERROR_CLAIM, study).verdict == REFUTED
    assert (
        evaluate_claim(Claim(**vars(LOWER_ERROR_CLAIM) | {"datasets": ["ciao"]}), study).verdict
        == SUPPORTED
    )


def test_more_comparisons_widen_each_interval():
    one = Claim("", "", lower=["sr-bs"], references=["pmf"], metrics=["mae"])
    study = [create_results(sr_bs=0.9, pmf=1, rste=1)]
    alone, among_four = (
        evaluate_claim(one, study).comparison_results[0],
        evaluate_claim(LOWER_ERROR_CLAIM, study).comparison_results[1],
    )
    assert among_four.interval.value == alone.interval.value
    assert among_four.interval.high > alone.interval.high


@pytest.mark.parametrize(
    ("pmf", "deviation", "verdict"),
    [(0.901, 0.002, SUPPORTED), (0.901, 0.05, INCONCLUSIVE), (0.92, 0, REFUTED)],
)
def test_equivalence_needs_an_interval_inside_the_margin(pmf, deviation, verdict):
    claim = Claim("", "", equivalent=["sr-bs"], references=["pmf"])
    assert (
        evaluate_claim(claim, [create_results(deviation=deviation, sr_bs=0.9, pmf=pmf)]).verdict
        == verdict
    )


@pytest.mark.parametrize(
    ("error", "verdict"), [(0.93, SUPPORTED), (0.9391, INCONCLUSIVE), (0.95, REFUTED)]
)
def test_an_error_is_compared_with_the_published_one(error, verdict):
    claim = Claim("SR-BS", "", reproduces=["sr-bs"], metrics=["rmse"])
    assert evaluate_claim(claim, [create_results(sr_bs=error)]).verdict == verdict


def test_runs_are_paired_on_shared_seeds_and_only_on_the_same_rows():
    one, three = (
        create_run_group(0.9, 0),
        RunGroup(create_run_group(1.0, 1).runs + create_run_group(5.0, 2, seed_count=2).runs),
    )
    assert three.estimate_difference(one, "mae").values == pytest.approx([0.1])
    one.runs[0]["sums"]["warm"][0][0] += 1
    with pytest.raises(SocialrecError, match="different rows"):
        three.estimate_difference(one, "mae")


def test_the_plan_runs_all_that_the_claims_name():
    plan = StudyPlan.read(ROOT / "pipeline" / "paper" / "params.yaml")
    names = set(plan.params["models"])
    for model in plan.params["varied"]:
        names |= {f"{model} {override}" for _, override, _ in plan.iterate_variants("ciao", model)}
    for claim in read_claims():
        assert claim.result_names <= names, claim.statement


def test_published_errors_are_selected_by_paper_and_metric():
    assert get_published_errors("ciao", "socialmf", "mae") == {"SR-BS": 0.8321, "GHSCF": 0.8270}
    assert get_published_errors("ciao", "ghscf model.layers=3", "rmse") == {"GHSCF": 0.9194}
    assert get_published_errors("ciao", "ghscf model.layers=3", "mae") == {}
    assert get_published_errors("mine", "pmf", "mae") == get_published_counts("mine") == {}
