"""The `model` settings of sr-bs-plus."""

from typing import Any

from pydantic import Field, field_validator, model_validator

from socialrec.core.config import DatasetSizes, LogUniformRange, MemoryEstimate, ModelConfig
from socialrec.core.errors import create_unknown_name_error
from socialrec.features.item_similarity import TASTE_RANK
from socialrec.features.rating_features import SIMILAR_ITEM
from socialrec.features.social_graphs import SOCIAL_RELATIONS

COMPONENTS = {
    "histograms": ("user histogram", "item histogram"),
    "peers": ("user peers", "item peers", "item neighbors", "slopes"),
    "taste": ("taste",),
    "similar": (SIMILAR_ITEM,),
    "trust": ("user neighbors", *SOCIAL_RELATIONS),
    "graph": ("graph",),
    "factors": (),
    "attributes": ("attributes",),
    "time": ("time",),
}
"""What `model.without` can name, with the groups of rating features that each one covers."""
RATING_VISIT_BUDGET, MIN_SWEEPS, MAX_SWEEPS = 20_000_000, 60, 300
SMALL_CATALOG_RANK, LARGE_CATALOG_RANK, MAX_SMALL_CATALOG_SIZE = 256, 128, 60_000


class SRBSPlusConfig(ModelConfig):
    train_defaults = {"lr": 0.003, "average": 0.98, "epochs": 8, "patience": 2}
    search_space = {
        "train.lr": LogUniformRange(0.001, 0.01),
        "model.dropout": [0.0, 0.2, 0.5],
    }
    ranking_search_space = {"model.axes": [None, TASTE_RANK, 64, 128, 256, 512]}
    objectives = ("rating", "ranking")
    uses_item_attributes = ranks_without_validation = True

    graph_attention: bool = Field(
        False,
        description="Add SR-BS's attention to `graph`, which takes longer. Setting `d` or `rated` "
        "makes it the default",
    )
    d: int = Field(16, ge=2, le=1024, description="Width of that attention")
    rated: int = Field(25, ge=1, le=10_000, description="Ratings of a node that it samples")
    dropout: float = Field(
        0.2, ge=0, le=0.99, description="Share of the units of `graph` dropped in training"
    )
    folds: int = Field(10, ge=2, le=100, description="Folds of the out-of-fold statistics")
    sweeps: int | None = Field(
        None,
        ge=2,
        le=100_000,
        description="Sweeps of the Gibbs sampler. By default 60, and up to 300 on small data",
    )
    axes: int | None = Field(
        None,
        ge=TASTE_RANK,
        le=1024,
        description="Singular vectors that the ranker uses. By default 256, and 128 for many items",
    )
    coverage: float = Field(
        0.8, ge=0, le=1, description="Minimum share of the ratings between `low` and `high`"
    )
    without: str = Field(
        "", description="[Ingredients](sr-bs-plus.md#ratings) to leave out, as in `graph+trust`"
    )

    @model_validator(mode="before")
    @classmethod
    def infer_graph_attention(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.keys() & {"d", "rated"}:
            return {"graph_attention": True} | values
        return values

    @field_validator("without")
    @classmethod
    def check_components(cls, without: str) -> str:
        for name in filter(None, without.split("+")):
            if name not in COMPONENTS:
                raise create_unknown_name_error("ingredient in model.without", name, COMPONENTS)
        return without

    @property
    def disabled_components(self) -> set[str]:
        return set(self.without.split("+")) - {""}

    @property
    def has_towers(self) -> bool:
        return self.graph_attention and "graph" not in self.disabled_components

    def get_sweep_count(self, sizes: DatasetSizes) -> int:
        affordable_count = RATING_VISIT_BUDGET // sizes.interaction_count
        return self.sweeps or min(max(affordable_count, MIN_SWEEPS), MAX_SWEEPS)

    def get_svd_rank(self, sizes: DatasetSizes) -> int:
        is_small = sizes.item_count <= MAX_SMALL_CATALOG_SIZE
        return self.axes or (SMALL_CATALOG_RANK if is_small else LARGE_CATALOG_RANK)

    def estimate_memory(self, sizes: DatasetSizes, batch_size: float) -> MemoryEstimate:
        edge_bytes = 200 * (sizes.interaction_count + sizes.link_count)
        node_bytes = 3000 * sizes.user_count + 2000 * sizes.item_count
        row_bytes = 4 * self.d * self.has_towers
        return MemoryEstimate(
            data=6e8 + edge_bytes + node_bytes,
            embeddings=8 * row_bytes * (sizes.user_count + sizes.item_count),
            activations=(4000 + 200 * row_bytes) * batch_size,
        )
