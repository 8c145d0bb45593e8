"""The `socialrec` command."""

import pkgutil

from socialrec.cli.parser import build_parser

HANDLERS = {
    "run": "training:run_pipeline",
    "inspect": "training:inspect_files",
    "fit": "training:fit_model",
    "tune": "training:tune_model",
    "compare": "training:compare_runs",
    "predict": "queries:predict_pairs",
    "explain": "queries:explain_prediction",
    "recommend": "queries:recommend_items",
    "find-similar-items": "queries:find_similar_items",
    "recommend-followees": "queries:recommend_followees",
    "update": "deployment:update_model",
    "serve": "deployment:serve_model",
}
"""Each is imported only when its command runs."""


def main(argv: list[str] | None = None) -> None:
    args = build_parser().parse_args(argv)

    from socialrec.core.console import configure_console

    with configure_console(args.quiet):
        pkgutil.resolve_name(f"{__name__}.{HANDLERS[args.command]}")(args)
