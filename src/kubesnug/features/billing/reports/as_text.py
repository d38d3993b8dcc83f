"""A statement for a terminal."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import polars as pl
from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from kubesnug.core.notation import quote
from kubesnug.core.text import printable
from kubesnug.core.units import CPU, GIB, MEMORY, RESOURCES, format_amount
from kubesnug.features.billing.model.periods import iso, month_name
from kubesnug.features.billing.model.statement import IDLE_NAME, METERS, MONEY, By, MonthlyChange, Per, Statement
from kubesnug.features.billing.reports.notes import caveats

MOST_ROWS = 200
ROOM_FOR_NAMES = 40
AMOUNTS = {
    "cpu": "Core-\nhours",
    "memory": "GiB-\nhours",
    "volume": "Volume\nGiB-h",
    "sent": "Sent\nGiB",
    "received": "Received\nGiB",
}
COSTS = {"charge": "Charge", "node_cost": "Node\ncost", "serverless_charge": "Server-\nless"}


class _BillRow(NamedTuple):
    name: str
    sums: Mapping[str, Any]
    when: str = ""
    style: str = ""


class _TextColumn(NamedTuple):
    header: str
    cells: list[str]

    @property
    def width(self) -> int:
        """With the gap beside it."""
        return 2 + max(map(len, (*self.header.split("\n"), *self.cells)))


def as_text(statement: Statement, width: int) -> Group:
    view = statement.view
    period = iso(view.day.start)[:10] if view.day else month_name(view.month.start)
    state = f"closed {iso(statement.closed_at)[:10]}" if statement.closed_at else "open"
    title = f"{printable(statement.cluster)}, {period} (UTC, {state}), in {statement.terms.tariff.currency}"
    body = [*_tables(statement, width), Text("\n".join(_legend(statement)), "dim")]
    whose = f" for the tenant {quote(view.tenant)}" if view.tenant else ""
    return Group(
        Text(title + "\n", "bold"),
        *(body if len(statement.lines) else [Text(f"Nothing was metered{whose}.")]),
        *([Text(f"\n{_change(statement.change)}")] if statement.change else []),
        *(Text(f"\n{caveat}", "yellow") for caveat in caveats(statement)),
    )


def _tables(statement: Statement, width: int) -> Iterator[Table | Text]:
    """One table where that leaves the names room. Otherwise money comes first, and use in tables of its own."""
    rows = list(_rows(statement))
    names = [_TextColumn(statement.view.by.title(), [row.name for row in rows])]
    if statement.view.per is not Per.MONTH:
        names.append(_TextColumn(statement.view.per.title(), [row.when for row in rows]))
    marked = COSTS | {"node_cost": COSTS["node_cost"] + "*" * statement.node_cost_guessed}
    costs = [_TextColumn(header, [f"{row.sums[name]:,}" for row in rows]) for name, header in marked.items()]
    amounts = list(_amounts(statement, rows))
    room = width - min(names[0].width, ROOM_FOR_NAMES) - sum(each.width for each in names[1:])
    groups = (
        [amounts + costs] if sum(each.width for each in amounts + costs) <= room else [costs, *_packed(amounts, room)]
    )
    for group in groups:
        table = Table(box=box.SIMPLE, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
        table.add_column(names[0].header, overflow="fold")
        for column in names[1:] + group:
            table.add_column(column.header, justify="right", no_wrap=True)
        for row, *cells in zip(rows, *(column.cells for column in names + group), strict=True):
            table.add_row(*map(Text, cells), style=row.style)
        yield from (table, Text())


def _packed(columns: list[_TextColumn], room: int) -> list[list[_TextColumn]]:
    groups = [columns[:1]]
    for column in columns[1:]:
        if sum(each.width for each in groups[-1]) + column.width > room:
            groups.append([])
        groups[-1].append(column)
    return groups


def _amounts(statement: Statement, rows: list[_BillRow]) -> Iterator[_TextColumn]:
    """Volumes and traffic are shown where they cost something."""
    for meter in METERS:
        values = [row.sums[meter.quantity] / meter.per_unit for row in rows]
        if meter.quantity in RESOURCES or (values[-1] and getattr(statement.terms.tariff.rates, meter.rate)):
            decimals = 2 if values[-1] < 10_000 else 0
            yield _TextColumn(AMOUNTS[meter.quantity], [f"{value:,.{decimals}f}" for value in values])


def _rows(statement: Statement) -> Iterator[_BillRow]:
    view, lines = statement.view, statement.lines
    sums = [*(pl.col(meter.quantity).cast(pl.Float64).sum() for meter in METERS), pl.col(MONEY).sum()]
    idle = pl.col(view.keys[0]) == IDLE_NAME
    used = lines.filter(~idle).sort(-pl.col("charge").sum().over(view.keys), *view.keys, "start")
    for row in used.head(MOST_ROWS).iter_rows(named=True):
        yield _BillRow(
            _name(row, view.by), row, iso(row["start"])[: 10 if view.per is Per.DAY else 16].replace("T", " ")
        )
    if len(used) > MOST_ROWS:
        yield _BillRow(
            f"{len(used) - MOST_ROWS:,} more (-o csv)", used.slice(MOST_ROWS).select(sums).row(0, named=True)
        )
    if len(used) < len(lines):
        yield _BillRow(IDLE_NAME, lines.filter(idle).select(sums).row(0, named=True), style="dim")
    yield _BillRow("Total", lines.select(sums).row(0, named=True), style="bold")


def _name(row: Mapping[str, Any], by: By) -> str:
    return printable(f"{row['namespace']}/{row['kind']}/{row['workload']}" if by is By.WORKLOAD else row[by])


def _legend(statement: Statement) -> Iterator[str]:
    yield "Charge: use at the tariff."
    yield f"Node cost{'* (guessed)' * statement.node_cost_guessed}: the share of what the nodes cost."
    sizes = [f"{format_amount(CPU, each.cpu)} and {format_amount(MEMORY, each.memory)}" for each in statement.minimums]
    yield f"Serverless: CPU and memory billed by each pod's size, at least {' or '.join(sizes)}."


def _change(change: MonthlyChange) -> str:
    freed, saved = change.requests_freed, change.saved_per_day
    return (
        f"From {iso(change.first_day)[:10]} to {iso(change.last_day)[:10]}, requests changed by "
        f"{0 - freed.cpu:+,.2f} cores and {0 - freed.memory / GIB:+,.2f} GiB, which by itself costs or saves nothing. "
        f"Nodes changed by {0 - change.nodes_removed:+,.1f}, and their cost by {0 - saved:+,} a day."
    )
