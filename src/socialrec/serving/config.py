"""The server's configuration, which is validated before anything is loaded or bound."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from socialrec.core.errors import SocialrecError

TOKEN_VARIABLE = "SOCIALREC_TOKEN"
TOKEN_PATTERN = re.compile(rb"[!-~]{1,1024}")
MAX_PORT = 65_535
MAX_WORKER_COUNT = 256


@dataclass(frozen=True)
class ServerConfig:
    model_directory: Path
    model_class: str | None = None
    host: str = "127.0.0.1"
    port: int = 8000
    worker_count: int = 1
    token: bytes | None = field(default=None, repr=False)
    allow_updates: bool = False
    """Without a token. With one, updates are always accepted."""

    def __post_init__(self) -> None:
        if self.token is None and not is_loopback(self.host):
            raise SocialrecError(
                f"--host {self.host} is not a loopback address, so it needs a token; "
                f"set {TOKEN_VARIABLE} or pass --token-file"
            )
        if not 0 <= self.port <= MAX_PORT:
            raise SocialrecError(f"--port must be from 0 to {MAX_PORT}, not {self.port}")
        max_worker_count = MAX_WORKER_COUNT if hasattr(os, "fork") else 1
        if not 1 <= self.worker_count <= max_worker_count:
            raise SocialrecError(
                f"--workers must be from 1 to {max_worker_count}, not {self.worker_count}"
            )


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address. No name is resolved."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def read_token(token_file: Path | None) -> bytes | None:
    """Return the token in `token_file`, or else in the environment, or None if neither is set."""
    if token_file is None and not os.environ.get(TOKEN_VARIABLE):
        return None
    token = token_file.read_bytes() if token_file else os.fsencode(os.environ[TOKEN_VARIABLE])
    if not TOKEN_PATTERN.fullmatch(token := token.strip()):
        raise SocialrecError(
            f"the token in {token_file or TOKEN_VARIABLE} must be 1 to 1,024 printable ASCII "
            "characters without spaces"
        )
    return token
