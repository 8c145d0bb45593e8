"""A module's weights as arrays, under keys that outlast the renaming of its attributes.

A key is the path of attribute names, as in `state_dict`. A module whose attribute has another name
in saved models says so in its class variable `stored_names`, a dict from the first to the second.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from socialrec.core.errors import SocialrecError
from socialrec.core.updates import DatasetChange


def get_stored_tensors(module: nn.Module) -> dict[str, Tensor]:
    tensors = {}
    for path, tensor in module.state_dict().items():
        owner, names = module, []
        for attribute in path.split("."):
            names.append(getattr(owner, "stored_names", {}).get(attribute, attribute))
            owner = getattr(owner, attribute)
        tensors[".".join(names)] = tensor
    return tensors


def export_weights(module: nn.Module) -> dict[str, np.ndarray]:
    return {key: tensor.cpu().numpy() for key, tensor in get_stored_tensors(module).items()}


def import_weights(module: nn.Module, arrays: Mapping[str, np.ndarray]) -> None:
    """Copy every weight from `arrays`. A table with rows for new users gets zeros in those."""
    for key, tensor in get_stored_tensors(module).items():
        source = torch.from_numpy(arrays[key])
        tensor[: len(source)].copy_(source.view(len(source), *tensor.shape[1:]))
        tensor[len(source) :].zero_()


def remap_weights(
    module: nn.Module, arrays: Mapping[str, np.ndarray], change: DatasetChange
) -> dict[str, np.ndarray]:
    """Return `arrays` with the rows of `module`'s user and item tables at their new indices.

    A table is recognized by its changed length. A module with a table of all items and then all
    users declares the class variable `rows_per_user`.
    """
    users, items = change.previous_user, change.previous_item
    stack_widths = {getattr(child, "rows_per_user", 0) for child in module.modules()} - {0}
    layouts = [users, items]
    for width in stack_widths:
        user_rows = items.max() + 1 + width * users[:, None] + np.arange(width)
        layouts.append(np.append(items, user_rows))
    remapped = dict(arrays)
    for key, tensor in get_stored_tensors(module).items():
        if arrays[key].size == tensor.numel():
            continue
        table = arrays[key]
        matches = [rows for rows in layouts if len(rows) == len(tensor) and rows.max() < len(table)]
        if not matches or table.shape[1:] != tensor.shape[1:]:
            raise SocialrecError(
                f"cannot update the weight {key!r}: its first axis is neither the users nor the "
                "items. Override update_from"
            )
        remapped[key] = table[max(matches, key=np.max)]
    return remapped
