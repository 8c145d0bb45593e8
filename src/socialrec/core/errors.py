"""The errors whose messages are meant for users."""

import difflib
from collections.abc import Iterable
from pathlib import Path


class SocialrecError(ValueError):
    """Bad input or settings. The command line prints the message without a traceback."""


class DivergenceError(SocialrecError):
    """Training reached NaN or infinity."""


class WriteError(SocialrecError):
    """`path` cannot be written, for instance because its file system is full or read-only."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"cannot write {self.path}: {self.reason}"


def create_unknown_name_error(
    category: str, name: str, known_names: Iterable[str]
) -> SocialrecError:
    """Return the error for a `name` that is not in `known_names`."""
    return SocialrecError(f"unknown {category} {name!r}; {suggest_names(name, known_names)}")


def suggest_names(name: str, known_names: Iterable[str]) -> str:
    names = sorted(known_names)
    matches = difflib.get_close_matches(name.lower(), names, n=1)
    return f"did you mean {matches[0]!r}?" if matches else f"choose from {', '.join(names)}"
