"""The `--set` keys that apply to the tables which a command reads for a trained model."""

from argparse import Namespace
from collections.abc import Iterable

from socialrec.core.errors import SocialrecError

INTERACTION_ARGUMENTS = "new_ratings", "history"
LINK_ARGUMENTS = "new_trust", "trust"
PAIR_ARGUMENTS = *INTERACTION_ARGUMENTS, "pairs", "exclude"
ALL_ARGUMENTS = *PAIR_ARGUMENTS, *LINK_ARGUMENTS

ARGUMENTS_BY_KEY = {
    "data.name": (),
    "data.source": (),
    "data.user_column": PAIR_ARGUMENTS,
    "data.item_column": PAIR_ARGUMENTS,
    "data.rating_column": INTERACTION_ARGUMENTS,
    "data.missing_rating_value": INTERACTION_ARGUMENTS,
    "data.count_column": INTERACTION_ARGUMENTS,
    "data.event_column": INTERACTION_ARGUMENTS,
    "data.event_weights": INTERACTION_ARGUMENTS,
    "data.time_column": INTERACTION_ARGUMENTS,
    "data.time_format": INTERACTION_ARGUMENTS + LINK_ARGUMENTS,
    "data.truster_column": LINK_ARGUMENTS,
    "data.trustee_column": LINK_ARGUMENTS,
    "data.weight_column": LINK_ARGUMENTS,
    "data.link_time_column": LINK_ARGUMENTS,
}
"""The arguments whose tables a key describes. Any other `data` key describes every table."""


def check_keys_are_used(keys: Iterable[str], args: Namespace) -> None:
    """Raise for a key that describes none of the tables in `args`."""
    for key in keys:
        default = ALL_ARGUMENTS if key.startswith("data.") else ()
        arguments = [name for name in ARGUMENTS_BY_KEY.get(key, default) if name in args]
        if not arguments:
            raise SocialrecError(f"--set {key} has no effect on a trained model; remove it")
        if not any(getattr(args, name) for name in arguments):
            options = " or ".join(f"--{name.replace('_', '-')}" for name in arguments)
            raise SocialrecError(f"--set {key} has no effect without {options}; remove it")
