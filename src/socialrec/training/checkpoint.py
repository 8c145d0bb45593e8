"""The state of a run after its last finished epoch."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file
from torch import Tensor

from socialrec.core.files import write_file_atomically


def save_checkpoint(path: Path, state: dict[str, Tensor], history: list[Any]) -> None:
    with write_file_atomically(path) as temporary_path:
        arrays = {name: tensor.cpu().numpy() for name, tensor in state.items()}
        save_file(arrays, temporary_path, {"history": json.dumps(history)})


def restore_checkpoint(path: Path, state: dict[str, Tensor]) -> list[Any]:
    """Fill `state` in place and return the history. It is empty without a valid checkpoint."""
    try:
        checkpoint = safe_open(path, "pt")
    except (FileNotFoundError, SafetensorError):
        return []
    with checkpoint:
        for name, tensor in state.items():
            tensor.copy_(checkpoint.get_tensor(name))
        return json.loads(checkpoint.metadata()["history"])
