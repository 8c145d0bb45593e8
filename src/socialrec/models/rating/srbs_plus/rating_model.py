"""The part of sr-bs-plus that predicts ratings."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from socialrec.core.dataset import UNKNOWN, Interactions
from socialrec.core.protocols import (
    Contribution,
    FitContext,
    FitResult,
    RatingDistribution,
    State,
)
from socialrec.core.scale import MAX_LEVEL_COUNT
from socialrec.core.sections import MAX_DEGREE
from socialrec.core.sparse import CSRMatrix
from socialrec.core.state import add_prefix, select_prefix
from socialrec.core.updates import DatasetChange
from socialrec.features.biases import select_penalties
from socialrec.features.graph_convolution import Embeddings
from socialrec.features.graphs import get_co_follow_graph
from socialrec.features.item_similarity import ItemSimilarityFeatures
from socialrec.features.out_of_fold import compute_out_of_fold_features
from socialrec.features.rating_features import (
    RatingFeatureExtractor,
    SharedInputs,
    count_features,
    get_feature_columns,
)
from socialrec.features.rating_times import has_times, is_later
from socialrec.features.social_graphs import build_social_graphs
from socialrec.models.rating.srbs_plus.blend import (
    BIAS_LIMIT_KEY,
    BIAS_LIMIT_STDS,
    COEFFICIENT_KEYS,
    compute_blend_weights,
    fit_blend,
)
from socialrec.models.rating.srbs_plus.config import COMPONENTS, SRBSPlusConfig
from socialrec.models.rating.srbs_plus.distribution import (
    compute_distribution_loss,
    compute_mean,
    find_quantile_indices,
    tilt_logits,
)
from socialrec.models.rating.srbs_plus.factorization import BayesianFactorization
from socialrec.models.rating.srbs_plus.towers import RatingTowers
from socialrec.models.torch_model import PAIRS_PER_BATCH, TorchModel, split_pairs
from socialrec.nn.devices import use_torch_defaults
from socialrec.nn.layers import Standardizer, build_mlp
from socialrec.nn.step_context import StepContext
from socialrec.training.loop import run_training_loop
from socialrec.training.trainer import Objective

log = logging.getLogger(__name__)

SIMILARITY_KEYS = (
    "Affinity.indptr",
    "Affinity.neighbour",
    "Affinity.weight",
    "Affinity.axes",
    "Affinity.singular",
)
FACTORIZATION_KEYS = (
    "Factors.user",
    "Factors.item",
    "Factors.user_prior",
    "Factors.user_precision",
    "Factors.noise_precision",
)
PENALTY_KEYS = "user_penalty", "item_penalty"
FUTURE_KEY = "predicts_future"
MAX_VALIDATION_ROWS = 250_000
MIN_FACTORIZATION_GAIN, MIN_ROWS_TO_DROP_FACTORIZATION = 3e-4, 20_000
"""It is dropped if it lowers the RMSE by a smaller share, on at least so many validation rows."""
DROPOUT_SALT = 3
HIDDEN_WIDTHS = 64, 64
INTEGRATION_STEP_COUNT = 32

Encodings = tuple[Tensor, Tensor] | None


class RatingModel(TorchModel):
    """A head over out-of-fold statistics and graph encodings, and a factorization.

    The head returns a distribution over the rating levels. Its mean is blended with a Bayesian
    matrix factorization (Salakhutdinov and Mnih, 2008).
    """

    config_class = SRBSPlusConfig
    stored_names = {"towers": "graph", "standardizer": "standardise"}
    config: SRBSPlusConfig
    levels: Tensor
    feature_mask: Tensor

    def build_layers(self) -> None:
        config, scale, level_count = self.config, self.dataset.scale, len(self.dataset.scale.levels)
        # Marks it as used, so that it is saved and new users do not change it.
        get_co_follow_graph(self.dataset)
        mask, columns = torch.ones(count_features(level_count)), get_feature_columns(level_count)
        for component in config.disabled_components:
            for group in COMPONENTS[component]:
                mask[columns[group]] = 0
        self.register_buffer("feature_mask", mask, persistent=False)
        levels = self.to_tensor(scale.normalize_ratings(scale.levels))
        self.register_buffer("levels", levels, persistent=False)
        self.standardizer = Standardizer(len(mask))
        self.columns = columns
        self.towers = None
        if config.has_towers:
            self.towers = RatingTowers(config.d, config.rated, config.dropout, self.attend)
        input_width = len(mask) + (3 * config.d if self.towers else 0)
        self.head = build_mlp(input_width, *HIDDEN_WIDTHS, level_count, activation=nn.SiLU)
        self.factorization: BayesianFactorization | None = None

    # Derived features. Each is computed on first use, unless `set_cache` has provided it.

    @cached_property
    def shared_inputs(self) -> SharedInputs:
        selected = self.selected_hyperparameters
        user_penalty, item_penalty = (selected[key] for key in PENALTY_KEYS)
        return SharedInputs(
            build_social_graphs(self.dataset),
            Embeddings.from_similarity(self.dataset, self.similarity),
            (user_penalty, item_penalty),
            is_future=bool(selected.get(FUTURE_KEY)),
            uses_attributes="attributes" not in self.config.disabled_components,
        )

    @cached_property
    def rating_features(self) -> RatingFeatureExtractor:
        return RatingFeatureExtractor.from_dataset(
            self.dataset, self.similarity, self.shared_inputs
        )

    def _get_towers(self) -> RatingTowers | None:
        if self.towers and self.towers.needs_inputs:
            self.towers.build_inputs(self.rating_features)
        return self.towers

    # Training

    def run_training(self, context: FitContext) -> FitResult:
        self._warn_about_hubs()
        validation, rows = context.validation, self.dataset.interactions
        if validation is not None:
            validation = validation[:: len(validation) // MAX_VALIDATION_ROWS + 1]
            self.selected_hyperparameters = select_penalties(self.dataset, validation)
            if has_times(rows) and "time" not in self.config.disabled_components:
                self.selected_hyperparameters[FUTURE_KEY] = float(is_later(validation, rows))
        result = run_training_loop(
            self.create_objective(),
            self.train_config,
            context,
            None if validation is None else self._create_validator(validation),
        )
        if context.rank == 0:
            self.eval()
            if self._uses_factorization():
                self._fit_factorization(validation)
        return result

    def create_objective(self) -> Objective:
        """Compute the head's training features, which needs the selected bias penalties."""
        dataset, seed = self.dataset, self.train_config.seed
        counts = self.to_tensor(
            np.bincount(dataset.level_indices, minlength=len(self.levels)) + 1.0
        )
        self.head[-1].bias.data = (counts / counts.sum()).log()
        log.info("computing statistics in %d folds", self.config.folds)
        self.similarity = ItemSimilarityFeatures.from_dataset(dataset, seed)
        # The folds come first, so that their tables and the whole dataset's are not held together.
        arrays = compute_out_of_fold_features(dataset, self.shared_inputs, self.config.folds, seed)
        training_rows, features = (torch.from_numpy(a).to(self.device) for a in arrays)
        self.standardizer.fit_statistics(features)
        ratings = self.to_tensor(dataset.normalized_ratings[arrays[0]])
        has_history = features[:, :1] > 0
        for batch in features.split(PAIRS_PER_BATCH[self.device.type]):
            batch.copy_(self._standardize(batch))
        towers = self._get_towers()

        def compute_loss(examples: Tensor, step: StepContext) -> Tensor:
            inputs, encodings = features.index_select(0, examples).float(), None
            graph = inputs[:, self.columns["graph"]]
            graph.copy_(step.apply_dropout(graph, self.config.dropout, examples, DROPOUT_SALT))
            if towers:
                rows = training_rows[examples]
                step.batch = None if step.batch is None else training_rows[step.batch]
                with step.mask_target_edges(self, rows):
                    encodings = towers(*self.get_batch(rows)[:2], step)
            logits = self._apply_head(inputs, encodings, has_history[examples])
            return compute_distribution_loss(logits, self.levels, ratings[examples])

        return Objective(self, len(training_rows), compute_loss)

    def _create_validator(self, rows: Interactions) -> Callable[[], float]:
        """Return a function for the head's RMSE on `rows`, whose features are extracted once."""
        features = self.to_tensor(self.rating_features.extract_features(rows.user, rows.item))
        user, item = self.to_tensor(rows.user), self.to_tensor(rows.item)

        @torch.inference_mode()
        def compute_rmse() -> float:
            encode = self._encode_pairs(user, item)
            batches = split_pairs(len(rows), self.device.type)
            logits = torch.cat([self._compute_logits(features[b], encode(b)) for b in batches])
            return self._compute_rmse(compute_mean(logits, self.levels).cpu().numpy(), rows)

        return compute_rmse

    def _compute_rmse(self, scores: np.ndarray, rows: Interactions) -> float:
        scale = self.dataset.scale
        errors = scale.clip_ratings(scale.denormalize_ratings(scores)) - rows.get_ratings()
        return float(np.sqrt(np.square(errors).mean()))

    def _uses_factorization(self) -> bool:
        is_dropped = all(self.selected_hyperparameters.get(key) == 0 for key in COEFFICIENT_KEYS)
        return not is_dropped and "factors" not in self.config.disabled_components

    def _fit_factorization(self, validation: Interactions | None) -> None:
        sweep_count = self.config.get_sweep_count(self.dataset.sizes)
        log.info("sampling the factorization for %d sweeps", sweep_count)
        factorization = BayesianFactorization.sample_posterior(
            self.dataset, sweep_count, self.train_config.seed
        )
        if validation is not None:
            pairs = validation.user, validation.item
            head, factors = self._predict_normalized(*pairs), factorization.score_pairs(*pairs)
            self.selected_hyperparameters |= fit_blend(self.dataset, validation, head, factors)
            blend = head + self._compute_blend_weights(*pairs) * (factors - head)
            before, after = (self._compute_rmse(scores, validation) for scores in (head, blend))
            is_useless = after > (1 - MIN_FACTORIZATION_GAIN) * before
            if is_useless and len(validation) >= MIN_ROWS_TO_DROP_FACTORIZATION:
                log.info("dropping the factorization, which does not lower the validation error")
                self.selected_hyperparameters |= dict.fromkeys(COEFFICIENT_KEYS, 0.0)
                return
        self.factorization = factorization
        bias_std = self.standardizer.std[self.columns["user bias"]].item()
        if math.isfinite(bias_std):
            self.selected_hyperparameters[BIAS_LIMIT_KEY] = BIAS_LIMIT_STDS * bias_std

    def _warn_about_hubs(self) -> None:
        dataset, links = self.dataset, self.dataset.links
        link_counts = np.bincount(np.concatenate([links.truster, links.trustee]))
        degrees = dataset.by_user.degree, dataset.by_item.degree, link_counts
        if hub_count := sum(int((degree > MAX_DEGREE).sum()) for degree in degrees):
            log.warning(
                "hubs of more than %s ratings or links: %d. Similarity through them is sampled",
                f"{MAX_DEGREE:,}",
                hub_count,
            )

    # Ratings

    def score_pairs(self, user: Tensor, item: Tensor) -> Tensor:
        return torch.cat([means for _, means in self._iterate_predictions(user, item)])

    @use_torch_defaults()
    @torch.inference_mode()
    def predict_distribution(self, users: np.ndarray, items: np.ndarray) -> RatingDistribution:
        scale, tail = self.dataset.scale, (1 - self.config.coverage) / 2
        means, level_indices = [], []
        for logits, mean in self._iterate_predictions(self.to_tensor(users), self.to_tensor(items)):
            logits = tilt_logits(logits, self.levels, mean)
            means.append(mean)
            level_indices.append(find_quantile_indices(logits, [0.5, tail, 1 - tail]))
        indices = torch.cat(level_indices, 1).cpu().numpy()
        median, low, high = scale.levels[indices]
        if len(scale.levels) == MAX_LEVEL_COUNT:  # each level is a bin of the values nearest to it
            edges = np.r_[scale.minimum, (scale.levels[1:] + scale.levels[:-1]) / 2, scale.maximum]
            low, high = edges[indices[1]], edges[indices[2] + 1]
        prediction = scale.denormalize_ratings(torch.cat(means).cpu().numpy())
        return RatingDistribution(scale.clip_ratings(prediction), median, low, high)

    @use_torch_defaults()
    def explain_prediction(self, user: int, item: int) -> list[Contribution]:
        """Attribute it to single ratings, by integrated gradients (Sundararajan et al., 2017)."""
        pair, step_count = (np.array([user]), np.array([item])), INTEGRATION_STEP_COUNT
        terms = list(self.rating_features.decompose_features(user, item))
        fractions = (torch.arange(step_count, device=self.device)[:, None] + 0.5) / step_count
        path = self.to_tensor(self.rating_features.extract_features(*pair)).repeat(step_count, 1)
        for term in terms:
            path[:, term.columns] *= fractions
        with torch.no_grad():
            encode = self._encode_pairs(*(self.to_tensor(a).repeat(step_count) for a in pair))
            encodings = encode(slice(None))
        means = compute_mean(self._compute_logits(path.requires_grad_(), encodings), self.levels)
        weight = self._compute_blend_weights(*pair).item() if self.factorization else 0.0
        gradient = (1 - weight) * torch.autograd.grad(means.mean(), path)[0].sum(0).cpu().numpy()
        kinds: dict[int, str] = {}  # a rating in several features gets the kind of the first
        effects: defaultdict[int, float] = defaultdict(float)
        for kind, columns, rows, values in terms:
            for row, effect in zip(
                rows.tolist(), (values @ gradient[columns]).tolist(), strict=True
            ):
                kinds.setdefault(row, kind)
                effects[row] += effect
        unit_size = self.dataset.scale.unit_size
        contributions = [Contribution(k, unit_size * effects[row], row) for row, k in kinds.items()]
        if self.factorization:
            users, items = np.array(
                [[user, UNKNOWN, user, UNKNOWN], [item, UNKNOWN, UNKNOWN, item]]
            )
            interaction = float(self.factorization.score_pairs(users, items) @ [1, 1, -1, -1])
            contributions.append(Contribution("latent taste", unit_size * weight * interaction))
        return contributions

    def _predict_normalized(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        with use_torch_defaults(), torch.inference_mode():
            return self.score_pairs(self.to_tensor(users), self.to_tensor(items)).cpu().numpy()

    def _iterate_predictions(self, user: Tensor, item: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the head's logits and the blended mean, for one batch of pairs at a time."""
        encode = self._encode_pairs(user, item)
        users, items = user.cpu().numpy(), item.cpu().numpy()
        for batch in split_pairs(len(users), "cpu"):  # the features are extracted on the CPU
            pairs = users[batch], items[batch]
            features = self.to_tensor(self.rating_features.extract_features(*pairs))
            logits = self._compute_logits(features, encode(batch))
            means = compute_mean(logits, self.levels)
            if self.factorization:
                scores = self.to_tensor(self.factorization.score_pairs(*pairs))
                means = means.lerp(scores, self.to_tensor(self._compute_blend_weights(*pairs)))
            yield logits, means

    def _encode_pairs(self, user: Tensor, item: Tensor) -> Callable[[slice], Encodings]:
        towers = self._get_towers()
        return towers.encode_pairs(user, item, StepContext()) if towers else lambda _: None

    def _compute_logits(self, features: Tensor, encodings: Encodings) -> Tensor:
        return self._apply_head(self._standardize(features), encodings, features[:, :1] > 0)

    def _standardize(self, features: Tensor) -> Tensor:
        return self.standardizer(features) * self.feature_mask

    def _apply_head(self, inputs: Tensor, encodings: Encodings, has_history: Tensor) -> Tensor:
        if encodings:
            # Out of fold, a user's log degree (column 0) may be 0. Their encoding is then masked.
            h, z = encodings[0] * has_history, encodings[1]
            inputs = torch.cat([inputs, h, z, h * z], 1)
        return self.head(inputs)

    def _compute_blend_weights(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        user_statistics, _ = self.rating_features.statistics
        biases = user_statistics[users, self.columns["user bias"].start]
        return compute_blend_weights(
            self.dataset, self.selected_hyperparameters, users, items, biases
        )

    # State

    def fold_in_users(self, users: np.ndarray) -> None:
        if self.factorization:
            self.factorization = self.factorization.fold_in_users(self.dataset, users)

    def update_from(self, previous: Self, change: DatasetChange) -> None:
        """Keep the head. The statistics follow from the dataset, on first use."""
        self.set_state(previous.get_state())
        self.similarity = previous.similarity.fold_in_items(self.dataset)
        if self.factorization:
            self.factorization = self.factorization.apply_change(
                previous.dataset, self.dataset, change
            )

    def get_state(self) -> State:
        neighbors, *svd = self.similarity
        state = super().get_state() | dict(zip(SIMILARITY_KEYS, (*neighbors, *svd), strict=True))
        if self.factorization:
            state |= zip(FACTORIZATION_KEYS, self.factorization, strict=True)
        return state

    def set_state(self, state: State) -> None:
        super().set_state(_add_missing_features(state, len(self.feature_mask)))
        *neighbors, vectors, values = (state[key] for key in SIMILARITY_KEYS)
        self.similarity = ItemSimilarityFeatures(CSRMatrix(*neighbors), vectors, values)
        required_keys = {*PENALTY_KEYS}
        if self._uses_factorization():
            self.factorization = BayesianFactorization(*(state[key] for key in FACTORIZATION_KEYS))
            required_keys |= {*COEFFICIENT_KEYS}
        if missing_keys := required_keys - self.selected_hyperparameters.keys():
            raise KeyError(f"selected.{min(missing_keys)}")

    @use_torch_defaults()
    def get_cache(self) -> State:
        cache = add_prefix("rating.", self.rating_features.tables)
        towers = self._get_towers()
        return cache | towers.get_cache() if towers else cache

    def set_cache(self, cache: State) -> None:
        inputs = self.dataset, self.similarity
        self.rating_features = RatingFeatureExtractor(*inputs, select_prefix("rating.", cache))
        if self.towers:
            self.towers.set_cache(cache)


def _add_missing_features(state: State, feature_count: int) -> State:
    """Give zero weight to the last features, which a model of format 1 lacks."""
    stored_count = len(state["standardise.mean"])
    indices = [stored_count] * (feature_count - stored_count)
    return state | {
        key: np.insert(state[key], indices, value, axis=-1)
        for key, value in (("standardise.mean", 0), ("standardise.spread", 1), ("head.0.weight", 0))
        if indices
    }
