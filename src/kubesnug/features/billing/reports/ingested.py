"""What an ingest did."""

from kubesnug.core.text import counted, printable
from kubesnug.features.billing.ledger.ingest import Ingested
from kubesnug.features.billing.model.periods import iso
from kubesnug.features.billing.reports.as_json import span_json, spans_json
from kubesnug.features.billing.reports.notes import incompleteness
from kubesnug.formats.pages.documents import json_text


def as_json(done: Ingested) -> str:
    document = {
        "cluster": done.cluster,
        **span_json(done.period),
        "hours_written": done.hours_written,
        "closed_months": done.closed_months,
        "gaps": spans_json(done.gaps),
        "incomplete": done.flags,
    }
    return json_text(document)


def as_text(done: Ingested) -> str:
    start, end = map(iso, done.period)
    closed = [f"{month} is closed, and stays as it was." for month in done.closed_months]
    summary = f"{printable(done.cluster)}: wrote {counted(done.hours_written, 'hour')} between {start} and {end}."
    return "\n".join([summary, *closed, *incompleteness(done.gaps, done.flags)])
