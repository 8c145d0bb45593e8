"""The contract suite on every built-in model, and what is expected of those beyond it."""

import numpy as np
import pytest
import torch

from socialrec.core.dataset import UNKNOWN, Interactions, Links
from socialrec.core.query import Query
from socialrec.models.registry import MODELS, load_model_class
from socialrec.persistence.artifact import load_artifact, save_artifact
from socialrec.recommend.fold_in import add_users
from socialrec.recommend.lists import recommend_items
from socialrec.recommend.predictions import evaluate_rmse, predict_ratings
from socialrec.testing import ModelContract, RankingContract, RatingContract
from socialrec.testing.contract import DATASET, MAX_RMSE, VALIDATION, predict_validation
from socialrec.testing.ranking_contract import ALL_USERS, CLICKS, HELD_OUT_CLICKS
from socialrec.testing.synthetic_data import make_community_ratings, make_expert_ratings
from tests.specs import FAST_SETTINGS, create_fast_spec, fit_spec, get_fast_train_settings

TRUST_SETTINGS = {
    "socialmf": {"trust_weight": 0.3},
    "soreg": {"trust_weight": 3},
    "sorec": {"trust_weight": 10, "penalty": 0.02},
    "sreps": {"trust_weight": 0.95, "choice_weight": 0},
    "trustsvd": {"trust_weight": 0.3},
}
"""The presets suit real data, where trust says little. These weights make its effect measurable."""


class FastSettings:
    @classmethod
    def create_spec(cls, objective="rating", **train_settings):
        settings = get_fast_train_settings(cls.model_name) | train_settings
        return super().create_spec(objective, **settings)


class BuiltInRatingContract(FastSettings, RatingContract):
    def test_gains_from_trust_where_trust_carries_the_signal(self):
        name = self.model_name
        # LOCABAL does not take friends to be alike. It takes those whom many follow to be reliable.
        dataset, validation = (
            make_expert_ratings() if name == "locabal" else make_community_ratings()
        )
        train = {"lr": 0.01, "epochs": 12} if name == "sreps" else {}  # its ratings weigh little
        spec = create_fast_spec(name, TRUST_SETTINGS.get(name), patience=30, **train)
        with_links, without_links = (
            evaluate_rmse(fit_spec(spec, data, validation, needs_lists=False).fitted, validation)
            for data in (dataset, dataset.replace(links=Links()))
        )
        if name in ("bias", "pmf", "neumf"):
            assert with_links == without_links
        else:
            assert with_links < 0.99 * without_links

    def test_a_lenient_new_user_gets_higher_predictions(self, fitted):
        if not (self.model_name == "bias" or hasattr(fitted.model, "run_solver_epoch")):
            return pytest.skip("a network is not trained to extrapolate to such a user")
        user, items = DATASET.user_count, np.arange(2, 40)
        rows = Interactions(np.full_like(items, user), items, np.full(len(items), 4.5))
        extended = add_users(fitted, user + 1, rows, None)
        new, unknown = (
            predict_ratings(extended, np.full(38, u), items + 38) for u in (user, UNKNOWN)
        )
        assert new.mean() > unknown.mean() + 0.5

    def test_the_score_matrix_and_the_caches_equal_the_scores_of_pairs(self, fitted):
        if not fitted.spec.uses_torch:
            return pytest.skip("it has no tensors")
        model = getattr(fitted.model, "rating_model", fitted.model)
        user, item = torch.arange(0, 120, 7), torch.arange(1, 80, 3)
        with torch.inference_mode():
            actual = model.score_matrix(user, item)
            model.train()  # bypasses the caches
            expected = torch.stack(
                [model.score_pairs(torch.full_like(item, u), item) for u in user]
            )
            model.eval()
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)

    @pytest.mark.cuda
    @pytest.mark.filterwarnings("error::UserWarning")
    @pytest.mark.parametrize("attention", ["auto", "triton"])
    def test_trains_on_cuda_and_answers_alike_on_a_cpu(self, attention, tmp_path):
        """Prediction is in full float32 on both devices."""
        artifact = fit_spec(
            self.create_spec(device="cuda", attention=attention), DATASET, VALIDATION
        )
        assert evaluate_rmse(artifact.fitted, VALIDATION) < MAX_RMSE
        save_artifact(artifact, tmp_path / "model")
        loaded = [load_artifact(tmp_path / "model", device).fitted for device in ("cpu", "cuda")]
        for fitted in loaded:
            if fitted.spec.uses_torch:
                getattr(fitted.model, "rating_model", fitted.model).eval()  # drops its cache
            actual, expected = map(predict_validation, (fitted, artifact.fitted))
            np.testing.assert_allclose(actual, expected, atol=1e-4)
        on_cpu, on_gpu = (
            recommend_items(f, Query(np.arange(DATASET.user_count), 5)) for f in loaded
        )
        np.testing.assert_allclose(on_gpu.score, on_cpu.score, atol=1e-3)


class BuiltInRankingContract(FastSettings, RankingContract):
    def test_a_user_without_data_gets_the_popular_list(self, ranker):
        if self.model_name == "sr-bs-plus":
            return pytest.skip("its ranker learns a correction to that list")
        popular = fit_spec(create_fast_spec("popular"), CLICKS, HELD_OUT_CLICKS).fitted
        query = Query(np.array([UNKNOWN, 1, CLICKS.user_count]), 10, timestamp=4e5)
        actual, expected = (recommend_items(fitted, query) for fitted in (ranker, popular))
        np.testing.assert_equal(actual.item, expected.item)

    @pytest.mark.cuda
    @pytest.mark.filterwarnings("error::UserWarning")
    def test_ranks_on_cuda_and_alike_on_a_cpu(self, tmp_path):
        artifact = fit_spec(self.create_spec("ranking", device="cuda"), CLICKS, HELD_OUT_CLICKS)
        self.check_accuracy(artifact.fitted)
        save_artifact(artifact, tmp_path / "model")
        on_cpu, on_gpu = (
            recommend_items(load_artifact(tmp_path / "model", device).fitted, ALL_USERS)
            for device in ("cpu", "cuda")
        )
        np.testing.assert_allclose(on_gpu.score, on_cpu.score, atol=1e-3)


for name in MODELS:
    class_name = f"Test_{name.replace('-', '_')}_"
    contracts = {"rating": BuiltInRatingContract, "ranking": BuiltInRankingContract}
    bases = tuple(contracts[key] for key in load_model_class(name).config_class.objectives)
    attributes = {
        "model_name": name,
        "model_settings": FAST_SETTINGS.get(name, {}),
        "is_personalized": name != "popular",
        "has_user_weights": name in ("lightgcn", "sr-bs-plus"),
    }
    globals()[class_name] = type(class_name, bases, attributes)


class TestExample(ModelContract):
    model_name = "examples.my_model:MyModel"
