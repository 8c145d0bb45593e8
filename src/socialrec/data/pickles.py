"""The pickled files of published data sets. A user's file never comes here."""

import hashlib
import io
import pickle
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from socialrec.core.errors import SocialrecError

ALLOWED_GLOBALS = {
    ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
    ("numpy", "ndarray"): np.ndarray,
    ("numpy", "dtype"): np.dtype,
    ("collections", "defaultdict"): defaultdict,
    ("builtins", "set"): set,
    ("builtins", "list"): list,
}


class RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in ALLOWED_GLOBALS:
            raise SocialrecError(f"a published data set may not refer to {module}.{name}")
        return ALLOWED_GLOBALS[module, name]


def read_pickled_pairs(path: Path, sha256: str, roles: tuple[str, ...]) -> pl.DataFrame:
    """Read a NumPy file of one mapping from an id to several ids, as the columns `roles`."""
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != sha256:  # of the very bytes that are unpickled
        raise SocialrecError(f"{path} has the wrong checksum; delete it or replace it")
    file = io.BytesIO(content)
    np.lib.format.read_magic(file)
    np.lib.format.read_array_header_1_0(file)
    targets_by_source = RestrictedUnpickler(file).load().item()
    columns = [list(targets_by_source), list(map(sorted, targets_by_source.values()))]
    schema = pl.Schema({roles[0]: pl.Int64(), roles[1]: pl.List(pl.Int64)})
    return pl.DataFrame(columns, schema, orient="col").explode(roles[1]).drop_nulls()
