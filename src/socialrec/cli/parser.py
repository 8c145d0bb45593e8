"""The argument parser. `socialrec --help` imports only the standard library."""

import textwrap
from argparse import Action, ArgumentError, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from pathlib import Path
from typing import Any

from socialrec.workflow import DEFAULT_TRIAL_COUNT

INTERACTIONS_HELP = "user, item and optional rating, count and time"
ITEMS_HELP = "item and its attributes: categories, tags, numbers and a title"
METRIC_HELP = "rmse, recall@K, precision@K, ndcg@K or mrr@K"
READING_HELP = "a data key that describes the files, such as data.user_column=1"
TRUST_HELP = "truster, trustee and optional weight"
TRAINING_COMMANDS = "run", "fit", "tune"
EXAMPLES = {
    "run": ["--out results", "--set data.name=filmtrust --set model.name=sr-bs --out results"],
    "inspect": ["ratings.csv --trust follows.csv", "log.tsv --set data.rating_column=4 --json"],
    "fit": [
        "ratings.csv --trust follows.csv --out model",
        "clicks.csv --items products.csv --out model",
        "log.tsv --set data.user_column=1 --set data.item_column=2 --set data.rating_column=4"
        " --out model",
    ],
    "tune": [
        "ratings.csv --trust follows.csv --set model.name=trustsvd",
        "--data filmtrust --data ciao --set model.name=pmf --trials 20 --out trials.json",
    ],
    "predict": ["model pairs.csv", "model pairs.csv --out predictions.parquet"],
    "recommend": [
        "model --user ann -n 5",
        "model --candidates in-stock.csv --out lists.csv",
        "model --user ann --where genre=Comedy --exclude shown.csv --explain",
        "model --history visit.csv --trust zoe-follows.csv",
    ],
    "find-similar-items": ["model dune -n 5", "model --out similar.parquet"],
    "recommend-followees": ["model --user ann -n 5", "model --out followees.csv"],
    "update": [
        "model --interactions today.csv --out model",
        "model --delete-users closed-accounts.csv --out model",
    ],
    "serve": ["model", "model --host 0.0.0.0 --token-file token.txt --workers 4"],
    "explain": ["model ann dune"],
    "compare": [
        "results/sr-bs results/ghscf",
        "results/sr-bs",
        "a b c --metric ndcg@20 --out table.tex",
    ],
}


class StoreOnce(Action):
    """Store an argument's value, and reject a repeat, which would discard the first value."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option: str | None = None
    ) -> None:
        stored_arguments = vars(namespace).setdefault("stored_arguments", set())
        if self.dest in stored_arguments:
            raise ArgumentError(self, "given more than once, but it takes a single value")
        stored_arguments.add(self.dest)
        setattr(namespace, self.dest, values)


class CommandParser(ArgumentParser):
    """Lists the models in a training command's help. The registry is imported only then."""

    def format_help(self, *args: Any, **kwargs: Any) -> str:
        help_text = super().format_help(*args, **kwargs)
        if self.prog.split()[-1] not in TRAINING_COMMANDS:
            return help_text
        from socialrec.models.registry import MODELS

        names = textwrap.fill(
            f"{', '.join(MODELS)}, or your own MODULE:CLASS", break_on_hyphens=False
        )
        return f"{help_text}\nvalues of model.name:\n{textwrap.indent(names, '  ')}\n"


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="socialrec",
        description="Recommend items and predict ratings from interactions and a trust graph.",
        epilog=_format_examples({name: EXAMPLES[name][:1] for name in EXAMPLES}),
        formatter_class=RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(
        dest="command", required=True, metavar="COMMAND", parser_class=CommandParser
    )
    _add_training_commands(commands)
    _add_query_commands(commands)
    _add_deployment_commands(commands)
    return parser


def _add_training_commands(commands: Any) -> None:
    settings_help = "a key of params.yaml, such as model.name=sr-bs or model.d=64"

    run = _add_command(
        commands, "run", "run every stage of the pipeline, without DVC", settings_help
    )
    _add_path(run, "--out", "DIR", "where to write artifacts/ and metrics/", required=True)
    run.add_argument("--overwrite", action="store_true", help="replace an earlier run in DIR")
    run.add_argument("--seeds", type=int, metavar="N", help="repeat the run with N seeds")

    inspect = _add_command(commands, "inspect", "show how your files are read", READING_HELP)
    _add_inputs(inspect, "ratings")
    inspect.add_argument("--json", action="store_true", help="print the summary as JSON")

    fit = _add_command(commands, "fit", "train a model on your own files", settings_help)
    _add_training_inputs(fit)
    _add_model_output(fit)

    tune = _add_command(commands, "tune", "search for a model's best settings", settings_help)
    _add_training_inputs(tune, nargs="?")
    _add_repeatable(tune, "--data", "NAME", "a built-in data set", default=[])
    tune.add_argument(
        "--trials",
        type=int,
        default=DEFAULT_TRIAL_COUNT,
        help="number of trials (default: %(default)s)",
    )
    tune.add_argument("--metric", help=f"the validation metric: {METRIC_HELP}")
    _add_path(tune, "--out", "FILE", "a JSON file for all trials; with it, a killed search resumes")

    compare = _add_command(commands, "compare", "tell which runs differ by more than noise")
    run_help = "a run's directory or predictions.parquet, or a directory of them, one for each seed"
    _add_path(compare, "runs", "RUN", f"{run_help}; a single RUN is compared with bias", nargs="+")
    _add_repeatable(compare, "--metric", "METRIC", METRIC_HELP)
    _add_table_output(compare, ".csv, .tsv, .parquet, .md or .tex")


def _add_query_commands(commands: Any) -> None:
    predict = _add_query_command(commands, "predict", "predict the ratings of pairs")
    _add_path(predict, "pairs", "PAIRS", "user and item")
    _add_new_users(predict)

    explain = _add_query_command(commands, "explain", "show the parts of one prediction")
    explain.add_argument("user", metavar="USER")
    explain.add_argument("item", metavar="ITEM")
    explain.add_argument(
        "--name-strangers",
        action="store_true",
        help="also show the ratings of users whom USER does not follow",
    )
    _add_new_users(explain)

    recommend = _add_query_command(commands, "recommend", "list each user's best unseen items")
    _add_users(recommend)
    _add_item_filters(recommend)
    _add_path(recommend, "--exclude", "FILE", "items never to list, or pairs of user and item")
    recommend.add_argument("--explain", action="store_true", help="say why each item is listed")
    recommend.add_argument(
        "--timestamp", metavar="TIME", help="the time to recommend for (default: the data's end)"
    )
    recommend.add_argument(
        "--exhaustive",
        action="store_true",
        help="score every candidate, also with a model that retrieves only the most promising",
    )
    _add_new_users(recommend)

    similar = _add_query_command(
        commands, "find-similar-items", "list the items most similar to each item", ""
    )
    similar.add_argument("item", nargs="*", metavar="ITEM", help="(default: all)")
    _add_list_length(similar)
    _add_item_filters(similar)

    _add_users(_add_query_command(commands, "recommend-followees", "list whom to follow"))


def _add_deployment_commands(commands: Any) -> None:
    update = _add_command(
        commands, "update", "add new rows to a model, or delete users", READING_HELP
    )
    _add_model(update)
    _add_inputs(update, "--interactions")
    _add_path(update, "--delete-users", "FILE", "the users whose ids, rows and links are removed")
    _add_model_output(update)

    serve = _add_command(commands, "serve", "answer queries over HTTP")
    _add_model(serve)
    serve.add_argument(
        "--host",
        default="127.0.0.1",
        help="any address but loopback needs a token (default: %(default)s)",
    )
    serve.add_argument(
        "--port", type=int, default=8000, help="0 takes a free port (default: %(default)s)"
    )
    serve.add_argument(
        "--workers", type=int, default=1, metavar="N", help="processes (default: %(default)s)"
    )
    _add_path(serve, "--token-file", "FILE", "holds the bearer token (default: $SOCIALREC_TOKEN)")
    serve.add_argument(
        "--allow-updates", action="store_true", help="accept POST /update, which rewrites MODEL"
    )


def _add_command(commands: Any, name: str, summary: str, settings_help: str = "") -> ArgumentParser:
    command = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=_format_examples({name: EXAMPLES[name]}),
        formatter_class=RawDescriptionHelpFormatter,
    )
    command.register("action", None, StoreOnce)
    command.set_defaults(set=[])
    if settings_help:
        command.add_argument(
            "--set", action="append", default=[], metavar="KEY=VALUE", help=settings_help
        )
    command.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    return command


def _add_inputs(command: ArgumentParser, interactions_name: str, **options: Any) -> None:
    _add_path(command, interactions_name, "INTERACTIONS", INTERACTIONS_HELP, **options)
    _add_path(command, "--trust", "FILE", TRUST_HELP)
    _add_path(command, "--items", "FILE", ITEMS_HELP)


def _add_training_inputs(command: ArgumentParser, **options: Any) -> None:
    _add_inputs(command, "ratings", **options)
    _add_path(command, "--valid", "FILE", "validation rows (default: a tenth of INTERACTIONS)")


def _add_query_command(
    commands: Any, name: str, summary: str, settings_help: str = READING_HELP
) -> ArgumentParser:
    command = _add_command(commands, name, summary, settings_help)
    _add_model(command)
    _add_table_output(command, ".csv, .tsv or .parquet")
    return command


def _add_model(command: ArgumentParser) -> None:
    _add_path(command, "model", "MODEL", "a directory that fit or the train stage wrote")
    command.add_argument(
        "--model-class",
        metavar="MODULE:CLASS",
        help="the class to import for a model that is not built in",
    )


def _add_model_output(command: ArgumentParser) -> None:
    help_text = "a new directory, or an earlier model to replace"
    _add_path(command, "--out", "MODEL", help_text, required=True)


def _add_new_users(command: ArgumentParser) -> None:
    _add_path(command, "--new-ratings", "FILE", "ratings of users to add to the model")
    _add_path(command, "--new-trust", "FILE", "links of users to add to the model")


def _add_users(command: ArgumentParser) -> None:
    _add_repeatable(command, "--user", "ID", "default: those in --history and --trust, or else all")
    _add_list_length(command)
    _add_path(command, "--history", "FILE", "interactions that the model has not seen")
    _add_path(command, "--trust", "FILE", "links that the model has not seen")


def _add_list_length(command: ArgumentParser) -> None:
    command.add_argument("-n", type=int, default=10, help="list length (default: %(default)s)")


def _add_item_filters(command: ArgumentParser) -> None:
    _add_path(command, "--candidates", "FILE", "the items to choose from (default: all)")
    help_text = "a condition on an item attribute; several values of one COLUMN are alternatives"
    _add_repeatable(command, "--where", "COLUMN=VALUE", help_text, default=[])


def _add_repeatable(
    command: ArgumentParser, name: str, metavar: str, help_text: str, **options: Any
) -> None:
    command.add_argument(
        name, action="append", metavar=metavar, help=f"{help_text}; repeatable", **options
    )


def _add_table_output(command: ArgumentParser, formats: str) -> None:
    _add_path(command, "--out", "FILE", f"{formats} (default: the terminal)")
    escaping = command.add_mutually_exclusive_group()
    escaping.add_argument(
        "--exact-ids", action="store_true", help="do not escape ids that are formulas, such as =1+1"
    )
    escaping.add_argument(
        "--spreadsheet",
        action="store_true",
        help="write CSV for Excel, and also escape ids such as @ann and -5",
    )


def _add_path(
    command: ArgumentParser, name: str, metavar: str, help_text: str, **options: Any
) -> None:
    command.add_argument(
        name, type=lambda text: Path(text).expanduser(), metavar=metavar, help=help_text, **options
    )


def _format_examples(examples: dict[str, list[str]]) -> str:
    lines = (f"  socialrec {name} {arguments}" for name in examples for arguments in examples[name])
    return "\n".join(["examples:", *lines])
