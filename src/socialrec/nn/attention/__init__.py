"""The one attention operation, and its back ends."""

from socialrec.nn.attention.backends import (
    AttentionFunction,
    is_backend_installed,
    load_backend,
    resolve_backend,
)

__all__ = ["AttentionFunction", "is_backend_installed", "load_backend", "resolve_backend"]
