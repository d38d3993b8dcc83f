"""The most demand that is read."""

import polars as pl

from kubesnug.core.errors import InputError
from kubesnug.formats.tables.sheet import Sheet

MOST_ROWS = 5_000_000
MOST_YEARS = 20
MOST_NODES = 10**9


def check_extent(sheet: Sheet, column: str) -> None:
    if len(sheet.frame) > MOST_ROWS:
        raise InputError(sheet.path, f"has {len(sheet.frame):,} rows; the limit is {MOST_ROWS:,}")
    year = pl.col(column).dt.year()
    cause = f"{{}} is more than {MOST_YEARS // 2} years from the middle of the file"
    sheet.refuse(column, (year - year.median()).abs() > MOST_YEARS // 2, cause)
