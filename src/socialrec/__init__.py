"""Recommend items and predict ratings from interactions and a trust graph.

model = socialrec.fit("ratings.csv", "follows.csv")
model.recommend("ann")
model.predict("ann", "dune")
model.save("model")
"""

import importlib
from typing import TYPE_CHECKING, Any

from socialrec.core.errors import SocialrecError

if TYPE_CHECKING:
    from socialrec.api.fitting import fit
    from socialrec.api.recommender import Recommender, load
    from socialrec.api.tuning import tune
    from socialrec.workflow.comparison import compare

__all__ = ["Recommender", "SocialrecError", "compare", "fit", "load", "tune"]

# Imported on first use, because they need polars and numba, and `socialrec --help` does not.
_MODULES = {
    "compare": "workflow.comparison",
    "fit": "api.fitting",
    "load": "api.recommender",
    "Recommender": "api.recommender",
    "tune": "api.tuning",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"socialrec.{_MODULES[name]}"), name)
