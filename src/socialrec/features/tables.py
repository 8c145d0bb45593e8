"""Sparse matrices as entries of a flat dict of arrays, which a saved model can hold."""

from socialrec.core.protocols import State
from socialrec.core.sparse import CSRMatrix

MATRIX_KEYS = "indptr", "neighbor", "weight"


def export_matrix(name: str, matrix: CSRMatrix) -> State:
    return {f"{name}.{key}": array for key, array in zip(MATRIX_KEYS, matrix, strict=True)}


def import_matrix(name: str, tables: State) -> CSRMatrix:
    return CSRMatrix(*(tables[f"{name}.{key}"] for key in MATRIX_KEYS))
