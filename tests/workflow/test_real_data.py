"""The published data sets, where SOCIALREC_MIRROR has them."""

import os

import polars as pl
import pytest

from socialrec.core.files import read_json
from socialrec.features.cooccurrence import count_cooccurrences
from socialrec.workflow.params import Params
from socialrec.workflow.stages import STAGES, StageDirectories, run_stages

pytestmark = pytest.mark.skipif(not os.environ.get("SOCIALREC_MIRROR"), reason="needs a mirror")

COUNTS = {
    # read, unrated, repeated, users, items, ratings, links, mean rating, co-followed pairs
    "filmtrust": (35_497, 0, 3, 1_227, 2_059, 34_886, 1_333, 2.998767, 1_340),
    "ciao": (284_086, 34, 1_433, 7_369, 105_093, 282_595, 111_744, 4.161199, 2_312_884),
    "epinions": (664_824, 0, 0, 23_253, 137_289, 631_192, 373_887, 3.988146, 5_431_698),
    "douban": (537_120, 0, 0, 1_631, 31_992, 536_842, 17_454, 3.742639, 79_958),
}


@pytest.mark.parametrize("name", COUNTS)
def test_counts(name, tmp_path):
    for stage in ("download", "filter", "split"):
        STAGES[stage](Params({"data.name": name}), StageDirectories(*[tmp_path] * 3))
    summary = read_json(tmp_path / "filter" / "summary.json")
    mean = pl.read_parquet(tmp_path / "filter" / "ratings.parquet")["rating"].mean()
    truster, trustee, _ = pl.read_parquet(tmp_path / "split" / "links.parquet")
    user_count = summary["data"]["users"] + 1
    truster, trustee = truster.to_numpy(writable=True), trustee.to_numpy(writable=True)
    pairs = count_cooccurrences(truster, trustee, None, user_count, threshold=1.5, k=user_count)
    dropped = (summary["dropped"][reason] for reason in ("unrated", "repeated_ratings"))
    counts = summary["read"]["ratings"], *dropped, *summary["data"].values()
    assert (*counts, round(mean, 6), len(pairs.node)) == COUNTS[name]


@pytest.mark.parametrize(("name", "max_ratio"), [("sr-bs", 1.02), ("sr-bs-plus", 0.985)])
def test_accuracy_on_filmtrust(name, max_ratio, tmp_path):
    run_stages(Params({"data.name": "filmtrust", "model.name": name}), tmp_path)
    report = read_json(tmp_path / "metrics" / "test.json")
    assert report["warm"]["rmse"] / report["bias"]["warm"]["rmse"] < max_ratio
