import json
import shlex
from pathlib import Path

import polars as pl
import pytest

import socialrec
from socialrec.cli import main
from tests.site_data import ITEMS, LINKS, RATINGS, fit_site_model


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit_site_model("item-knn").save("model")
    Path("visit.csv").write_text("item,rating\nhorror1,5\nhorror2,4\n")
    Path("ids.txt").write_text("horror3\nhorror4\ndrama5\n")
    return fit_site_model("item-knn")


def run_command(command):
    main(shlex.split(command))


@pytest.mark.parametrize(
    ("command", "method", "arguments"),
    [
        (
            "recommend model --user u2 --where genre=horror --where genre=drama "
            "--where year=..1990 --exclude ids.txt",
            "recommend",
            {
                "users": "u2",
                "where": {"genre": ["horror", "drama"], "year": "..1990"},
                "exclude": ["horror3", "horror4", "drama5"],
            },
        ),
        (
            "recommend model --history visit.csv --timestamp 2024-03-01 --explain -n 3",
            "recommend",
            {
                "history": {"horror1": 5, "horror2": 4},
                "timestamp": "2024-03-01",
                "explain": True,
                "n": 3,
            },
        ),
        (
            "find-similar-items model drama1 comedy2 -n 2",
            "find_similar_items",
            {"items": ["drama1", "comedy2"], "n": 2},
        ),
        (
            "find-similar-items model --where genre=drama",
            "find_similar_items",
            {"where": {"genre": "drama"}},
        ),
        (
            "recommend-followees model --user u1 --user zoe",
            "recommend_followees",
            {"users": ["u1", "zoe"]},
        ),
    ],
)
def test_a_command_answers_as_its_method_does(model, command, method, arguments):
    run_command(f"{command} --out out.parquet")
    assert pl.read_parquet("out.parquet").equals(getattr(model, method)(**arguments))


def test_titles_and_reasons_are_text_in_a_spreadsheet():
    run_command("recommend model --history visit.csv --explain --out out.csv")
    lists = pl.read_csv("out.csv")
    assert lists["title"].str.starts_with("'=").all()
    assert lists["reasons"].str.contains(r"^your item horror[12] \(\+").all()


def test_a_condition_needs_a_value():
    with pytest.raises(SystemExit, match="COLUMN=VALUE"):
        run_command("recommend model --where genre")


def test_update_replaces_its_own_model():
    Path("today.csv").write_text("user,item,rating,time\nzoe,horror1,5,2024-03-01\n")
    Path("closed.csv").write_text("user\nu1\n")
    run_command("update model --interactions today.csv --delete-users closed.csv --out model")
    lists = socialrec.load("model").recommend(["zoe", "u1"], 1)
    assert lists["trending"].to_list() == [False, True]


def test_clicks_and_an_item_table_are_enough(capsys):
    for name, table in {"clicks": RATINGS[:, :2], "links": LINKS, "items": ITEMS}.items():
        table.write_csv(f"{name}.csv")
    inputs = "clicks.csv --trust links.csv --items items.csv"
    run_command(f"inspect {inputs} --json")
    summary = capsys.readouterr().out
    assert json.loads(summary)["rating"] is None and "genre" in summary
    run_command(
        f"tune {inputs} --set model.name=item-knn --trials 1 --metric recall@5 --out t.json"
    )
    assert "recall@5" in Path("t.json").read_text()
    run_command(f"fit {inputs} --set model.name=popular --out clicks")
    assert len(socialrec.load("clicks").recommend("u1", where={"genre": "western"})) == 3


def test_seeded_runs_are_compared_in_a_latex_table():
    demo = "--set demo.users=100 --set demo.items=80 --set demo.ratings=1500 --set demo.links=200"
    for name in ("popular", "item-knn"):
        run_command(f"run {demo} --set model.name={name} --seeds 2 --out {name}")
    assert len(list(Path("popular").glob("metrics/seed-*"))) == 2
    run_command("compare popular item-knn --metric ndcg@20 --out table.tex")
    assert r"\begin{tabular}" in Path("table.tex").read_text()
    with pytest.raises(SystemExit, match="part of the run"):
        run_command("tune visit.csv --out popular/metrics/test.json")
