"""A file's rows, which know where they stand in it, and the matching of its column names to the declared ones."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from kubesnug.core.errors import InputError
from kubesnug.core.notation import quote

ROW = "_row"  # counts from the first row of data, empty rows included
MOST_NAMES_SHOWN = 12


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


def plain(header: str) -> str:
    """`CPU Request`, `cpu-request` and `cpuRequest` all name the column `cpu_request`."""
    return re.sub(r"[\s_\-\"]+", "", header).casefold()


def find_columns(path: Path, headers: Sequence[str], wanted: Collection[str], place: str = "") -> dict[str, int]:
    """The position of each wanted column."""
    found = {name: [at for at, header in enumerate(headers) if plain(header) == plain(name)] for name in wanted}
    if missing := [name for name, places in found.items() if not places]:
        present = ", ".join(quote(header) for header in headers[:MOST_NAMES_SHOWN])
        raise InputError(path, f"no column {' or '.join(missing)}; the columns are {present}", place)
    if twice := [name for name, places in found.items() if len(places) > 1]:
        raise InputError(path, f"more than one column is named {twice[0]}", place)
    return {name: places[0] for name, places in found.items()}
