"""The output of the download and filter stages."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import polars as pl

from socialrec.core.files import read_json, write_directory_atomically, write_json

ROW_GROUP_SIZE = 1 << 18


@dataclass(frozen=True)
class InputTables:
    """Interactions, links and any item table, with the user's own ids."""

    ratings: pl.DataFrame
    """The interactions: user, item and optionally rating, count, time and part."""
    links: pl.DataFrame
    summary: dict[str, Any]
    """The data set's name, and how many rows were read, dropped and kept."""
    origin: dict[str, Any]
    """For the saved model: the `settings` applied so far, by section, and the files' `layout`."""
    items: pl.DataFrame | None = None
    refit_ratings: pl.DataFrame | None = None
    """With `split.refit`, what the filter keeps if no validation rows are held out."""
    refit_links: pl.DataFrame | None = None

    @classmethod
    def read(cls, directory: Path) -> Self:
        frames = {path.stem: pl.read_parquet(path) for path in directory.glob("*.parquet")}
        summary, origin = (read_json(directory / f"{n}.json") for n in ("summary", "origin"))
        return cls(summary=summary, origin=origin, **frames)

    def write(self, output_directory: Path) -> None:
        with write_directory_atomically(output_directory) as directory:
            for name, table in vars(self).items():
                if not isinstance(table, pl.DataFrame):
                    continue
                # In one chunk, because the bytes follow the chunks, and those the thread count.
                path = directory / f"{name}.parquet"
                table.rechunk().write_parquet(path, row_group_size=ROW_GROUP_SIZE)
            write_json(directory / "summary.json", self.summary)
            write_json(directory / "origin.json", self.origin)
