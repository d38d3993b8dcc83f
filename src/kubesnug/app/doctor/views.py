"""Findings for a terminal and for scripts."""

from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from kubesnug.app.doctor.findings import CheckStatus, Finding
from kubesnug.core.text import printable
from kubesnug.formats.pages.documents import json_text

FORMAT_VERSION = 1
COLOURS = {CheckStatus.OK: "green", CheckStatus.WARNING: "yellow", CheckStatus.FAILURE: "bold red"}


def healthy(findings: Sequence[Finding]) -> bool:
    return all(each.status is not CheckStatus.FAILURE for each in findings)


def as_json(findings: Sequence[Finding]) -> str:
    checks = [each._asdict() | {"fix": each.fix or None} for each in findings]
    document = {"version": FORMAT_VERSION, "ok": healthy(findings), "checks": checks}
    return json_text(document)


def as_text(findings: Sequence[Finding]) -> Table:
    table = Table.grid(padding=(0, 2))
    for overflow in ("ignore", "ignore", "fold"):
        table.add_column(overflow=overflow, no_wrap=overflow == "ignore")
    for check, status, detail, fix in findings:
        lines = [*map(printable, detail.splitlines()), *([f"Fix: {fix}"] if fix else [])]
        table.add_row(Text(status, COLOURS[status]), Text(check), Text("\n".join(lines)))
    return table
