"""A file's rows, which know where they stand in it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from kubesnug.core.errors import InputError
from kubesnug.core.notation import quote

ROW = "_row"  # counts from the first row of data, empty rows included


@dataclass(frozen=True)
class Sheet:
    path: Path
    frame: pl.DataFrame
    locate: Callable[[int], str]  # "line 7" or "row 6", from a value of ROW
    separator: str = ""  # empty for Parquet

    def refuse(self, column: str, wrong: pl.Expr | pl.Series, cause: str) -> None:
        """Raise for the first row that is wrong, if any. `{}` in the cause stands for its value."""
        mask = wrong if isinstance(wrong, pl.Series) else self.frame.select(wrong).to_series()
        if mask.any():
            row = self.frame.row(mask.arg_true()[0], named=True)
            place = f"{self.locate(row[ROW])}, column {column}"
            value = quote(row[column]) if isinstance(row[column], str) else str(row[column])
            raise InputError(self.path, cause.replace("{}", value), place)
