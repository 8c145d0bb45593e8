"""The contract suite that every model must pass. It needs pytest.

class TestMyModel(ModelContract):
    model_name = "my_model:MyModel"
"""

import pytest

pytest.register_assert_rewrite("socialrec.testing.contract", "socialrec.testing.ranking_contract")

from socialrec.testing.contract import RatingContract  # noqa: E402
from socialrec.testing.ranking_contract import RankingContract  # noqa: E402

__all__ = ["ModelContract", "RankingContract", "RatingContract"]


class ModelContract(RatingContract, RankingContract):
    """Subclass it under a name that pytest collects, and set `model_name`.

    The tests of an objective that the model's config does not list are skipped.
    """
