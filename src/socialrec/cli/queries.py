"""The commands that query a trained model and write a table."""

import logging
from argparse import Namespace
from typing import Any

import polars as pl

import socialrec
from socialrec.cli import outputs
from socialrec.cli.column_settings import check_keys_are_used
from socialrec.core.errors import SocialrecError
from socialrec.workflow.params import parse_assignments

log = logging.getLogger(__name__)

REASON_LABELS = {
    "history": "your item {item}",
    "followee": "liked by {followee}",
    "profile": "your history and links together",
}


def predict_pairs(args: Namespace) -> None:
    table = _load_model(args).predict(args.pairs, settings=parse_assignments(args.set))
    outputs.write_output(table, args)
    unseen_counts = table["unseen_user"].sum(), table["unseen_item"].sum()
    log.info("%d pairs: %d with an unseen user, %d with an unseen item", len(table), *unseen_counts)


def explain_prediction(args: Namespace) -> None:
    parts = _load_model(args).explain(args.user, args.item, name_strangers=args.name_strangers)
    if args.out is None:
        total = parts.select(part=pl.lit("= prediction"), effect=pl.sum("effect"))
        parts = pl.concat([parts, total], how="diagonal")
    outputs.write_output(parts, args)


def recommend_items(args: Namespace) -> None:
    where = _parse_conditions(args.where)
    lists = _load_model(args).recommend(
        args.user,
        args.n,
        candidates=args.candidates,
        exclude=args.exclude,
        where=where,
        history=args.history,
        trust=args.trust,
        explain=args.explain,
        exhaustive=args.exhaustive,
        timestamp=args.timestamp,
        settings=parse_assignments(args.set),
    )
    if args.explain and not (args.out and args.out.suffix.lower() == ".parquet"):
        texts = ["; ".join(map(_format_reason, reasons)) for reasons in lists["reasons"].to_list()]
        lists = lists.with_columns(reasons=pl.Series(texts, dtype=pl.String))
    outputs.write_output(lists, args)


def find_similar_items(args: Namespace) -> None:
    where = _parse_conditions(args.where)
    lists = _load_model(args).find_similar_items(
        args.item or None, args.n, candidates=args.candidates, where=where
    )
    outputs.write_output(lists, args)


def recommend_followees(args: Namespace) -> None:
    settings = parse_assignments(args.set)
    lists = _load_model(args).recommend_followees(
        args.user, args.n, history=args.history, trust=args.trust, settings=settings
    )
    outputs.write_output(lists, args)


def _load_model(args: Namespace) -> socialrec.Recommender:
    """Check the arguments that these commands share, and load the model."""
    outputs.check_table_output(args, outputs.iterate_input_paths(args))
    settings = parse_assignments(args.set)
    check_keys_are_used(settings, args)
    model = socialrec.load(args.model, model_class=args.model_class)
    if "new_ratings" in args and (args.new_ratings or args.new_trust):
        return model.with_users(args.new_ratings, args.new_trust, settings=settings)
    return model


def _parse_conditions(assignments: list[str]) -> dict[str, list[str]]:
    conditions: dict[str, list[str]] = {}
    for assignment in assignments:
        column, separator, value = assignment.partition("=")
        if not separator:
            raise SocialrecError(f"--where takes COLUMN=VALUE, not {assignment!r}")
        conditions.setdefault(column, []).append(value)
    return conditions


def _format_reason(reason: dict[str, Any]) -> str:
    label = REASON_LABELS.get(reason["kind"], reason["kind"]).format(**reason)
    return label if reason["effect"] is None else f"{label} ({reason['effect']:+.3g})"
