"""The commands that keep a saved model current and serve it."""

import logging
from argparse import Namespace
from importlib.util import find_spec

import socialrec
from socialrec.cli import outputs
from socialrec.core.errors import SocialrecError
from socialrec.core.locking import lock_directory
from socialrec.workflow.params import parse_assignments

log = logging.getLogger(__name__)

SERVER_PACKAGES = "fastapi", "prometheus_client", "starlette", "uvicorn"


def update_model(args: Namespace) -> None:
    tables = args.interactions, args.trust, args.items, args.delete_users
    is_in_place = args.out.resolve() == args.model.resolve()
    input_paths = filter(None, tables) if is_in_place else outputs.iterate_input_paths(args)
    outputs.check_model_directory(args.out, input_paths)
    with lock_directory(args.model):
        model = socialrec.load(args.model, model_class=args.model_class)
        model.update(
            args.interactions,
            args.trust,
            args.items,
            delete_users=args.delete_users,
            settings=parse_assignments(args.set),
        ).save(args.out)
    log.info("saved %s", args.out)


def serve_model(args: Namespace) -> None:
    from socialrec.serving.config import ServerConfig, read_token
    from socialrec.serving.server import run_server

    config = ServerConfig(
        args.model,
        args.model_class,
        args.host,
        args.port,
        args.workers,
        read_token(args.token_file),
        args.allow_updates,
    )
    if missing_packages := [name for name in SERVER_PACKAGES if find_spec(name) is None]:
        raise SocialrecError(
            f"serve needs {', '.join(missing_packages)}; install socialrec with the extra [serve]"
        )
    run_server(config)
