"""Searches, sorts and pages a table by a page's query."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import polars as pl

ROWS = 50


class SortOrder(NamedTuple):
    column: str
    descending: bool


class TablePage(NamedTuple):
    """One page of a table, after search and sorting."""

    rows: list[dict[str, Any]]
    found: int
    first: int
    order: SortOrder


def listing(table: pl.DataFrame, query: Mapping[str, str], usual_sort: str) -> TablePage:
    table, order = arranged(table, query, usual_sort)
    asked = query.get("from", "")[:9]
    first = min(int(asked) if asked.isdecimal() else 0, max(len(table) - 1, 0)) // ROWS * ROWS
    return TablePage(table.slice(first, ROWS).to_dicts(), len(table), first, order)


def arranged(table: pl.DataFrame, query: Mapping[str, str], usual_sort: str) -> tuple[pl.DataFrame, SortOrder]:
    """Unless the query gives an order, text is sorted upwards, and numbers downwards."""
    column = query["sort"] if query.get("sort") in table.columns else usual_sort
    descending = {"asc": False, "desc": True}.get(query.get("order", ""), table[column].dtype != pl.String)
    table = searched(table, query).sort(column, descending=descending, nulls_last=True, maintain_order=True)
    return table, SortOrder(column, descending)


def searched(table: pl.DataFrame, query: Mapping[str, str], *columns: str) -> pl.DataFrame:
    """Every word of the search must occur in these columns, or else in any text of the row."""
    if not (words := query.get("q", "").lower().replace("/", " ").split()[:10]):
        return table
    line = pl.concat_str(columns or pl.selectors.string(), separator=" ", ignore_nulls=True).str.to_lowercase()
    return table.filter(line.str.contains(word, literal=True) for word in words)
