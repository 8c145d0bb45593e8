"""Mapping ids to indices."""

import polars as pl

from socialrec.core.indices import UNKNOWN


def build_vocabulary(*columns: pl.Series) -> pl.Series:
    """Return the sorted distinct ids, after a null at the index `UNKNOWN`."""
    ids = pl.concat(columns).unique().sort()
    return pl.concat([pl.Series("id", [None], ids.dtype), ids])


def encode_ids(column: str, ids: pl.Series) -> pl.Expr:
    """Replace each id in `column` with its index in the vocabulary `ids`."""
    indices = ids.to_frame(column).with_row_index("index")

    def look_up_indices(values: pl.Series) -> pl.Series:
        # `replace_strict` would hash the vocabulary again for each chunk of the column.
        return values.to_frame(column).join(indices, column, "left", maintain_order="left")["index"]

    encoded = pl.col(column).map_batches(look_up_indices, pl.get_index_type())
    return encoded.fill_null(UNKNOWN).cast(pl.Int32).alias(column)
