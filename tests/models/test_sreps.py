"""SREPS's loss, against its equations."""

import numpy as np
import pytest
import torch
from torch.nn.functional import logsigmoid

from socialrec.core.dataset import Interactions, Links
from socialrec.core.errors import SocialrecError
from socialrec.nn.step_context import StepContext
from socialrec.testing.synthetic_data import make_dataset
from tests.models.oracles import build_model
from tests.specs import create_spec


def test_the_loss_equals_its_expectation_over_the_negative_samples():
    user, item = np.array([1, 1, 2, 3], np.int32), np.array([1, 2, 2, 3], np.int32)
    ratings = np.array([1.0, 5, 3, 4])
    links = Links(np.array([1, 1, 2, 3], np.int32), np.array([2, 3, 3, 1], np.int32))
    dataset = make_dataset(4, 4, Interactions(user, item, ratings), links)
    model = build_model("sreps", dataset, d=3, trust_weight=0.5, choice_weight=0.3, negatives=2)
    preferences = model.x.weight + model.mean_x
    rating, choice, truster, trustee = (preferences @ matrix.T for matrix in model.projections)

    def compute_expected_loss(scores, positive, probabilities, excluded):
        probabilities = torch.tensor(probabilities).index_fill(0, torch.tensor(excluded).long(), 0)
        return -(logsigmoid(scores[positive]) + 2 * (probabilities * logsigmoid(-scores)).sum()) / 3

    errors = (rating[user] * (model.q.weight + model.mean_q)[item]).sum(1) - torch.tensor(ratings)
    choice_loss = sum(
        compute_expected_loss(model.b.weight @ choice[u], i, [0, 1 / 3, 1 / 3, 1 / 3], [i])
        for u, i in zip(user, item, strict=True)
    )
    weights = np.array([0, 2, 1, 1]) ** 0.75
    trust_loss = sum(
        compute_expected_loss(trustee @ truster[u], v, weights / weights.sum(), [u, v])
        for u, v in zip(links.truster, links.trustee, strict=True)
    )
    expected = (0.2 * errors.square().sum() / 2 + 0.3 * choice_loss + 0.5 * trust_loss) / 4
    with torch.no_grad():
        losses = [model.compute_loss(torch.arange(4), StepContext(key)) for key in range(2000)]
    standard_error = np.std(losses) / np.sqrt(len(losses))
    assert np.mean(losses) == pytest.approx(expected.item(), abs=4 * standard_error)


def test_the_rating_term_must_keep_a_positive_weight():
    with pytest.raises(SocialrecError, match="must add up to less than 1"):
        create_spec("sreps", trust_weight=0.6, choice_weight=0.4)
