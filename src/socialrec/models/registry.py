"""The models by name. Each is imported only when it is used."""

import pkgutil
import sys
from pathlib import Path

from socialrec.core.errors import SocialrecError, create_unknown_name_error
from socialrec.core.protocols import Model

DEFAULT_MODEL = "sr-bs-plus"
MODELS = {
    "bias": "rating.bias:Bias",
    "sr-bs": "rating.srbs:SRBS",
    "sr-bs-plus": "rating.srbs_plus.model:SRBSPlus",
    "ghscf": "rating.ghscf:GHSCF",
    "pmf": "rating.factorization.pmf:PMF",
    "rste": "rating.factorization.rste:RSTE",
    "socialmf": "rating.factorization.socialmf:SocialMF",
    "soreg": "rating.factorization.soreg:SoReg",
    "sorec": "rating.factorization.sorec:SoRec",
    "locabal": "rating.factorization.locabal:LOCABAL",
    "sreps": "rating.sreps:SREPS",
    "trustsvd": "rating.factorization.trustsvd:TrustSVD",
    "neumf": "rating.neumf:NeuMF",
    "deepsor": "rating.deepsor.model:DeepSoR",
    "dscf": "rating.dscf:DSCF",
    "diffnet": "rating.diffnet:DiffNet",
    "graphrec": "rating.graphrec:GraphRec",
    "consisrec": "rating.consisrec.model:ConsisRec",
    "gdsrec": "rating.gdsrec:GDSRec",
    "s4rec": "rating.s4rec.model:S4Rec",
    "popular": "ranking.popular:Popular",
    "item-knn": "ranking.item_knn:ItemKNN",
    "ease": "ranking.ease:EASE",
    "ials": "ranking.ials:IALS",
    "lightgcn": "ranking.lightgcn:LightGCN",
}
RANKING_VARIANTS = {"sr-bs": "ranking.srbs:RankingSRBS"}
"""The classes that replace those in `MODELS` under `train.objective=ranking`."""


def is_import_path(name: str) -> bool:
    return ":" in name


def load_ranking_variant(name: str) -> type[Model] | None:
    path = RANKING_VARIANTS.get(name)
    return pkgutil.resolve_name(f"socialrec.models.{path}") if path else None


def load_model_class(name: str) -> type[Model]:
    """`name` is a key of `MODELS`, or `module:Class` on the path or in the working directory."""
    if not is_import_path(name):
        if name not in MODELS:
            raise create_unknown_name_error("model", name, MODELS)
        return pkgutil.resolve_name(f"socialrec.models.{MODELS[name]}")
    sys.path.append(working_directory := str(Path.cwd()))
    try:
        model_class = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SocialrecError(f"cannot import the model class {name!r}: {error}") from error
    finally:
        del sys.path[-1 - sys.path[::-1].index(working_directory)]
    required = "config_class", "fit", "get_state", "set_state"
    if missing := [member for member in required if not hasattr(model_class, member)]:
        raise SocialrecError(f"{name} is not a model: it has no {', '.join(missing)}")
    return model_class
