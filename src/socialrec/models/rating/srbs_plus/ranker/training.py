"""Training the ranker: the trending score, then a linear correction, then a nonlinear one."""

import logging
import math
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from socialrec.core.protocols import FitContext
from socialrec.core.sections import TrainConfig
from socialrec.models.rating.srbs_plus.ranker.examples import Examples
from socialrec.models.rating.srbs_plus.ranker.features import TREND_COLUMN
from socialrec.models.rating.srbs_plus.ranker.network import HIDDEN_WIDTHS, Network
from socialrec.nn.devices import use_torch_defaults
from socialrec.nn.layers import Standardizer, build_mlp
from socialrec.nn.step_context import StepContext
from socialrec.training.loop import run_training_loop
from socialrec.training.trainer import Objective

log = logging.getLogger(__name__)

BATCH_SIZE, LINEAR_LR, NONLINEAR_LR = 96, 0.02, 0.006
LINEAR_STEP_COUNT, NONLINEAR_EPOCHS, NONLINEAR_STEP_RANGE = 150, 4, (60, 600)
AVERAGING_WINDOW_COUNT = 6
"""The weights' moving average spans the steps divided by this."""
PRIOR_PRECISION = 30.0
"""Of a normal prior on each weight of the linear correction. It matters where lists are few."""
LOSS_EXPONENT = 0.3
"""Of the generalized cross-entropy (Zhang and Sabuncu, 2018). It discounts the targets that no
ranker could bring near the top."""
MIN_LIST_COUNT, MIN_NONLINEAR_Z_SCORE = 20, 1
STATISTICS_LIST_COUNT, LISTS_PER_BATCH = 2000, 256
PADDING_LOGIT = -1e4
UNTRAINED_TREND_STD = 4
"""It replaces that of a few lists, which may be 0 or so small that most items are clipped."""


class _Lists(NamedTuple):
    features: Tensor
    """Standardized."""
    log_multiplicity: Tensor
    target_weights: Tensor


class _Scorer(nn.Module):
    def __init__(self, standardizer: Standardizer) -> None:
        super().__init__()
        self.standardizer, self.is_nonlinear = standardizer, False
        self.prior = torch.zeros_like(standardizer.mean)
        self.prior[TREND_COLUMN] = standardizer.std[TREND_COLUMN].nan_to_num(posinf=0)
        self.correction = nn.Parameter(torch.zeros_like(self.prior))
        self.perceptron = build_mlp(len(self.prior), *HIDDEN_WIDTHS, 1)
        nn.init.zeros_(self.output_weight)

    @property
    def output_weight(self) -> Tensor:
        return cast(nn.Linear, self.perceptron[-1]).weight

    def forward(self, features: Tensor) -> Tensor:
        scores = features @ (self.prior + self.correction)
        return scores + self.perceptron(features).squeeze(-1) if self.is_nonlinear else scores

    def export_network(self) -> Network:
        weights = list(self.perceptron.parameters())
        tensors = self.standardizer.mean, 1 / self.standardizer.std, self.prior + self.correction
        return Network(
            *(t.detach().numpy().copy() for t in (*tensors, *weights[:4], weights[4][0]))
        )


@use_torch_defaults()
def train_network(splits: list[Examples], config: TrainConfig) -> tuple[Network, float]:
    """Learn to put the targets first among their lists' candidates. Return the loss too.

    The first split validates each correction: it is scaled down or left out unless it is better.
    `splits` is emptied, which lowers the peak memory.
    """
    validation_count = len(splits[0].features)
    if len(splits) == 1:
        validation_count //= 3
    examples = Examples.concatenate(splits)
    splits.clear()
    features, multiplicity, weights = map(torch.from_numpy, examples)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        scorer = _Scorer(_standardize_features(features, multiplicity > 0))
    lists = _Lists(features, multiplicity.log().clamp(min=PADDING_LOGIT), weights)
    validation, training = (
        _Lists(*(t[rows] for t in lists))
        for rows in (slice(validation_count), slice(validation_count, None))
    )
    if min(validation_count, len(training.features)) < MIN_LIST_COUNT:
        log.info("too few rows to train the ranker on: lists show the trending items")
        scorer.standardizer.std[TREND_COLUMN] = scorer.prior[TREND_COLUMN] = UNTRAINED_TREND_STD
        return scorer.export_network(), 0.0

    trending_gains = _compute_gains(scorer, validation)
    _minimize_loss(scorer, training, config)
    linear_gains = _compute_gains(scorer, validation)
    linear_losses = _evaluate_losses(scorer, validation)
    linear_state = {key: tensor.clone() for key, tensor in scorer.state_dict().items()}
    scorer.is_nonlinear = True
    _minimize_loss(scorer, training, config)
    z_nonlinear = _compute_z_score(linear_losses - _evaluate_losses(scorer, validation))
    gains = _compute_gains(scorer, validation)
    if z_nonlinear < MIN_NONLINEAR_Z_SCORE:
        scorer.load_state_dict(linear_state)
        scorer.is_nonlinear, gains = False, linear_gains
    loss = _minimize_loss(scorer, lists, config, 0.5)
    with torch.no_grad():
        confidence = np.clip((1 + _compute_z_score(gains - trending_gains)) / 2, 0, 1)
        scorer.correction.mul_(confidence)
        scorer.output_weight.mul_(confidence)
    return scorer.export_network(), loss


def _standardize_features(features: Tensor, is_valid: Tensor) -> Standardizer:
    standardizer = Standardizer(features.shape[-1])
    if len(features):
        sample = slice(None, None, len(features) // STATISTICS_LIST_COUNT + 1)
        standardizer.fit_statistics(features[sample][is_valid[sample]])
    for batch in features.split(LISTS_PER_BATCH):
        batch.copy_(standardizer(batch))
    return standardizer


def _compute_losses(scorer: _Scorer, lists: _Lists) -> Tensor:
    logits = scorer(lists.features.float()) + lists.log_multiplicity
    powers = (LOSS_EXPONENT * logits.log_softmax(1)).expm1() / LOSS_EXPONENT
    return -(powers * lists.target_weights).sum(1)


def _minimize_loss(scorer: _Scorer, lists: _Lists, config: TrainConfig, share: float = 1) -> float:
    """Return the last epoch's loss. `share` scales the number of steps and the learning rate."""
    list_count = len(lists.features)
    steps_per_epoch = math.ceil(list_count / BATCH_SIZE)
    step_count, lr = share * LINEAR_STEP_COUNT, LINEAR_LR
    if scorer.is_nonlinear:
        step_count = share * np.clip(NONLINEAR_EPOCHS * steps_per_epoch, *NONLINEAR_STEP_RANGE)
        lr = NONLINEAR_LR

    def compute_loss(rows: Tensor, step: StepContext) -> Tensor:
        losses = _compute_losses(scorer, _Lists(*(t.index_select(0, rows) for t in lists)))
        return losses.mean() + PRIOR_PRECISION / list_count * scorer.correction.square().sum() / 2

    config = config.replace(
        epochs=math.ceil(step_count / steps_per_epoch),
        batch_size=BATCH_SIZE,
        lr=share * lr,
        average=1 - AVERAGING_WINDOW_COUNT / step_count,
    )
    objective = Objective(scorer, list_count, compute_loss)
    result = run_training_loop(objective, config, FitContext(log_level=logging.NOTSET))
    return result.history[-1].loss


def _split_lists(lists: _Lists) -> list[_Lists]:
    return [
        _Lists(*batch) for batch in zip(*(t.split(LISTS_PER_BATCH) for t in lists), strict=True)
    ]


@torch.no_grad()
def _evaluate_losses(scorer: _Scorer, lists: _Lists) -> Tensor:
    return torch.cat([_compute_losses(scorer, batch) for batch in _split_lists(lists)])


@torch.no_grad()
def _compute_gains(scorer: _Scorer, lists: _Lists) -> Tensor:
    """Return each list's discounted gain, with its targets' ranks estimated from the sample."""
    gains = []
    for features, log_multiplicity, weights in _split_lists(lists):
        order = scorer(features.float()).argsort(1, descending=True)
        ranks = log_multiplicity.exp().gather(1, order).cumsum(1).clamp(min=1)
        gains.append((weights.gather(1, order) / torch.log2(ranks + 1)).sum(1))
    return torch.cat(gains)


def _compute_z_score(differences: Tensor) -> float:
    std, mean = torch.std_mean(differences)
    return float(mean / (std / len(differences) ** 0.5 + 1e-12))
