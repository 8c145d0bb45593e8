"""Tune models with one budget and store their presets: `python pipeline/presets.py [MODEL]...`.

Each search starts from the defaults of the model's config, so a rerun gives the same presets.
"""

import sys

from checkout import ROOT, WORK_DIRECTORY

import socialrec
from socialrec.core.console import configure_console
from socialrec.core.files import read_json, write_json
from socialrec.core.sections import TrainConfig
from socialrec.models.registry import MODELS, load_model_class
from socialrec.models.spec import PRESETS_PATH
from socialrec.workflow.params import flatten_sections

DATASETS = ("filmtrust", "ciao")
SUBMODELS = ("neumf", "trustsvd")
"""Other models contain these and use their presets, so they are tuned first."""


def tune_preset(name: str) -> None:
    model_class = load_model_class(name)
    config_class = model_class.config_class
    configs = config_class(), TrainConfig.parse(config_class.train_defaults)
    defaults = flatten_sections({config.section: config.model_dump() for config in configs})
    # A network's validation error has one minimum, so a trial can stop at the first increase.
    patience = None if hasattr(model_class, "run_solver_epoch") else 1
    result = socialrec.tune(
        data=DATASETS,
        settings={"model.name": name, "train.patience": patience},
        start={key: defaults[key] for key in config_class.search_space},
        checkpoints=WORK_DIRECTORY / "trials",
    )
    write_json(ROOT / "metrics" / "tuning" / f"{name}.json", {"data": DATASETS, **result.to_json()})
    preset = {key: result.best[key] for key in config_class.search_space}
    write_json(PRESETS_PATH, dict(sorted((read_json(PRESETS_PATH) | {name: preset}).items())))


if __name__ == "__main__":
    with configure_console():
        tunable_models = (
            name
            for name in (*SUBMODELS, *MODELS)
            if load_model_class(name).config_class.search_space
        )
        for name in sys.argv[1:] or dict.fromkeys(tunable_models):
            tune_preset(name)
