"""Numbers as people write them: either decimal mark, grouped digits, Kubernetes quantities."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from kubesnug.core.notation import parse_quantity
from kubesnug.core.units import MIB
from kubesnug.formats.tables.sheet import Sheet

# What may follow the digits: an exponent or a unit.
TAIL = r"(?:[eE][+-]?\d+| ?[a-zA-Z]+)?$"
UNDECIDED = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}" + TAIL
SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'\N{RIGHT SINGLE QUOTATION MARK}_"
OTHER_MARK = {".": ",", ",": "."}


def _spelling(mark: str) -> str:
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:[{OTHER_MARK[mark]}{SPACES}]\d{{3}})+)"
    return rf"^[+-]?{whole}(?:[{mark}]\d*)?{TAIL}"


def with_decimal_points(sheet: Sheet, columns: Sequence[str]) -> Sheet:
    """Rewrite these text columns with decimal points and no grouping. A file has one decimal mark throughout."""
    plain = (pl.col(name).cast(pl.Float64, strict=False).null_count() == pl.col(name).null_count() for name in columns)
    if not columns or (sheet.separator != ";" and all(sheet.frame.select(plain).row(0))):
        return sheet
    mark = _decimal_mark(sheet, columns)
    cells = pl.col(columns)
    rewritten = cells.str.replace_many([*SPACES, OTHER_MARK[mark], mark], [""] * (len(SPACES) + 1) + ["."])
    fitting = pl.when(cells.str.contains(_spelling(mark))).then(rewritten).otherwise(cells)
    return replace(sheet, frame=sheet.frame.with_columns(fitting))


def _decimal_mark(sheet: Sheet, columns: Sequence[str]) -> str:
    fits = {
        mark: sheet.frame.select(pl.col(columns).str.contains(_spelling(mark)).fill_null(False)) for mark in OTHER_MARK
    }
    proof = {mark: {name: fits[mark][name] & ~fits[OTHER_MARK[mark]][name] for name in columns} for mark in OTHER_MARK}
    votes = {mark: sum(cells.sum() for cells in proof[mark].values()) for mark in OTHER_MARK}
    mark = max(votes, key=votes.__getitem__)
    for name in columns:
        sheet.refuse(name, proof[OTHER_MARK[mark]][name], f"{{}} does not fit the file's decimal mark, {mark!r}")
        if not votes[mark]:
            # Only where semicolons separate is a point likely to group thousands.
            doubtful = pl.col(name).str.contains("[.,]" if sheet.separator == ";" else ",")
            cause = "{} could hold a decimal mark or a thousands mark; drop the mark, or add a 0 after the decimals"
            sheet.refuse(name, doubtful & pl.col(name).str.contains(UNDECIDED), cause)
    return mark


def parse_cores(text: str) -> float | None:
    return _parse(text) if text.endswith(("m", "u", "n")) else None


def parse_bytes(text: str) -> float | None:
    value = _parse(text.replace("iB", "i"))
    # To Kubernetes, 512m is half a byte. People who type it mean something else.
    return None if value is not None and text.endswith("m") and value < MIB else value


def _parse(text: str) -> float | None:
    try:
        return parse_quantity(text)
    except ValueError:
        return None
