"""The `graphs`, `train`, `recommend` and `evaluate` sections of `params.yaml`."""

from typing import Literal

from pydantic import Field, field_validator

from socialrec.core.config import Config
from socialrec.core.errors import SocialrecError
from socialrec.core.metric_names import DEFAULT_CUTOFF, MAX_CUTOFF, Metric

MAX_DEGREE = 12_000
"""Above any degree in the built-in data sets, whose graphs are therefore exact."""


class GraphsConfig(Config):
    section = "graphs"

    tau: int = Field(2, ge=1, description="Followers that two users must share to be co-followed")
    co_followed: int = Field(
        50, ge=1, le=1000, description="Co-followed users stored for each user"
    )
    similar: int = Field(20, ge=1, le=1000, description="Similar items stored for each item")
    hub: int = Field(
        MAX_DEGREE,
        ge=2,
        description="A user's ratings or follows are sampled down to this many for those graphs",
    )
    trust: Literal["real", "shuffled", "removed"] = Field(
        "real", description="A control experiment: `shuffled` permutes the trust graph's users"
    )
    seed: int = Field(0, ge=0, description="Seed of that permutation and of those samples")


class RecommendConfig(Config):
    section = "recommend"

    n: int = Field(10, ge=1, description="Length of each list in the pipeline's output")
    shortlist: int | None = Field(
        None,
        ge=0,
        description="[Items scored](pipeline.md#outputs) for each user: 0 for all. By default "
        "the model's own number",
    )


class EvaluateConfig(Config):
    section = "evaluate"

    k: int = Field(
        DEFAULT_CUTOFF, ge=1, le=MAX_CUTOFF, description="Cutoff of the reported ranking metrics"
    )


class TrainConfig(Config):
    section = "train"

    objective: Literal["rating", "ranking"] | None = Field(
        None, description="By default `rating` if the data has ratings and the model predicts them"
    )
    metric: str | None = Field(
        None,
        description="The validation metric that selects epochs and settings. For `rating` it is "
        "`rmse`; for `ranking`, `ndcg@20` or another [ranking metric](protocol.md#ranking-metrics)",
    )
    seed: int = Field(0, ge=0, description="Seed of the initial weights and of every step")
    epochs: int = Field(30, ge=0, description="Maximum number of epochs")
    patience: int = Field(
        2, ge=1, description="Epochs without a better validation metric before training stops"
    )
    batch_size: int | None = Field(
        None,
        ge=1,
        description="By default about a hundredth of the training ratings, from 16 to 8,192; "
        "for `sr-bs` and `s4rec`, to 262,144",
    )
    lr: float = Field(
        0.001, ge=0, description="Learning rate of RMSprop, or of a factor model's SGD"
    )
    weight_decay: float = Field(0.0, ge=0, description="L2 penalty on the embeddings a step uses")
    average: float = Field(
        0.0,
        ge=0,
        le=0.9999,
        description="Decay of the layers' moving average, which is what is validated and saved",
    )
    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="`auto` takes a GPU whenever torch has one"
    )
    attention: Literal["auto", "numba", "scatter", "triton", "torch"] = Field(
        "auto", description="The attention [back end](performance.md#back-ends)"
    )
    workers: int = Field(
        1,
        ge=1,
        le=1024,
        description="Processes that [train together](scale.md#several-gpus-or-machines) here",
    )

    @field_validator("metric")
    @classmethod
    def _normalize_metric(cls, value: str | None) -> str | None:
        if value is None:
            return None
        try:
            metric = Metric.parse(value)
        except SocialrecError as error:
            raise ValueError(f"train.metric: {error}") from None
        if metric.name == "mae":
            raise ValueError("train.metric must be rmse or a ranking metric, not mae")
        return str(metric)
