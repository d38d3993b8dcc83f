"""A plan's containers for a spreadsheet, in cores and bytes."""

import csv
import io
import re

from kubesnug.app.plan.model import Plan
from kubesnug.app.plan.reports.as_document import Document, as_document
from kubesnug.core.text import FORMULA_START
from kubesnug.core.units import RESOURCES

NAMES = ("namespace", "kind", "workload", "container", "role")


def as_csv(plan: Plan) -> str:
    rows, text = [_row(each) for each in as_document(plan)["containers"]], io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _as_text(value) for name, value in row.items()} for row in rows)
    return text.getvalue().rstrip("\n")


def _row(container: Document) -> Document:
    row = {name: container[name] for name in NAMES}
    for size in ("current", "recommended", "pooled"):
        for part in ("request", "limit")[: 1 if size == "pooled" else 2]:
            for resource in RESOURCES:
                row[f"{size}_{resource}_{part}"] = container[size] and container[size][f"{part}s"][resource]
    for figure in ("typical", "peak"):
        row |= {f"{figure}_{resource}": value for resource, value in container["evidence"][figure].items()}
    row |= {f"qos_{when}": name for when, name in container["qos"].items()}
    return row | {name: container[name] for name in ("confidence", "patched", "reason", "detail")}


def _as_text(value: object) -> object:
    return re.sub(FORMULA_START, r"\1'\2", value) if isinstance(value, str) else value
