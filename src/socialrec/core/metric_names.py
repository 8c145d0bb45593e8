"""The names of metrics, as in `rmse` and `ndcg@20`."""

import re
from typing import NamedTuple, Self

from socialrec.core.errors import SocialrecError

RATING_METRICS = "rmse", "mae"
RANKING_METRICS = "recall", "precision", "ndcg", "mrr"
DEFAULT_CUTOFF, MAX_CUTOFF = 20, 1000
TOP10_CUTOFF = 10
"""Of the `top10` metrics, which are reported whatever `evaluate.k` is."""


class Metric(NamedTuple):
    name: str
    k: int | None = None
    """The cutoff of a ranking metric. None for a rating metric."""

    @classmethod
    def parse(cls, text: str, default_k: int = DEFAULT_CUTOFF) -> Self:
        """Parse a name in any letter case. A ranking metric without `@k` gets `default_k`."""
        name, at_sign, cutoff = (part.strip() for part in str(text).lower().partition("@"))
        if name in RATING_METRICS and not at_sign:
            return cls(name)
        cutoff = cutoff if at_sign else str(default_k)
        is_in_range = re.fullmatch("[0-9]{1,9}", cutoff) and 1 <= int(cutoff) <= MAX_CUTOFF
        if name in RANKING_METRICS and is_in_range:
            return cls(name, int(cutoff))
        names = ", ".join([*RATING_METRICS, *(f"{name}@k" for name in RANKING_METRICS)])
        raise SocialrecError(
            f"unknown metric {text!r}; choose from {names}, with k from 1 to {MAX_CUTOFF}"
        )

    @property
    def objective(self) -> str:
        """Return `rating`, where lower values are better, or `ranking`, where higher ones are."""
        return "rating" if self.k is None else "ranking"

    def __str__(self) -> str:
        return self.name if self.k is None else f"{self.name}@{self.k}"


DEFAULT_METRICS = {"rating": Metric("rmse"), "ranking": Metric("ndcg", DEFAULT_CUTOFF)}
"""By `train.objective`."""
BASELINES = {"rating": "bias", "ranking": "popular"}
"""The model that others are measured against, by the objective of the metric."""
