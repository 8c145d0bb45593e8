"""The models that the GPU benchmarks and the CUDA tests cover."""

from socialrec.models.network import NetworkConfig
from socialrec.models.registry import MODELS, load_model_class


def list_networks() -> list[str]:
    """Return the names of the rating models whose training step runs on a GPU."""
    return [n for n in MODELS if issubclass(load_model_class(n).config_class, NetworkConfig)]
