"""Advice for a terminal of 80 columns."""

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from kubesnug.features.commitments.model import Advice
from kubesnug.features.commitments.reports import wording


def as_text(advice: Advice) -> Group:
    parts: list[RenderableType] = [
        Text(wording.title(advice), "bold"),
        Text(f"{wording.scope(advice)}\n{wording.prices(advice)}"),
        Text(f"\n{wording.headline(advice)}\n", "bold"),
        _table(wording.ways(advice)),
        Text("\nNodes by month, as yearly + monthly:"),
        _table(wording.months(advice)),
    ]
    if backtest := advice.backtest:
        parts += [Text(), _table(wording.backtest_totals(backtest))]
        parts += [Text(f"\n{wording.backtest_verdict(backtest)} {wording.BACKTEST}")]
    if notes := wording.notes(advice):
        parts.append(Text("".join(f"\n{note}" for note in notes), "yellow"))
    return Group(*parts)


def _table(cells: wording.Table) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at, header in enumerate(cells[0]):
        table.add_column(header, justify="right" if at else "left", overflow="fold")
    for row in cells[1:]:
        table.add_row(*map(Text, row))
    return table
