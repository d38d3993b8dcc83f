"""The dashboard's pages. They take their frame, parts, charts and wording from the reports."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from http import HTTPStatus

import polars as pl
from jinja2 import Environment

from kubesnug.app.dashboard.listing import ROWS, TablePage, arranged, listing, searched
from kubesnug.app.dashboard.overview import Overview, PageDetails, Viewer
from kubesnug.app.dashboard.tables import NODE_SEARCHES
from kubesnug.app.dashboard.terms import terms_in
from kubesnug.app.dashboard.use_charts import use_charts, with_sizes
from kubesnug.app.plan.reports import wording
from kubesnug.core.notation import format_duration
from kubesnug.core.objects import Workload
from kubesnug.core.reasons import Why
from kubesnug.core.sentences import with_unit
from kubesnug.core.units import RESOURCES
from kubesnug.features.billing.reports import as_page
from kubesnug.features.moves.decisions.disruption import MoveReason
from kubesnug.formats.pages import charts
from kubesnug.formats.pages.pages import environment

PAGES = ("", "savings", "nodes", "workloads", "sleep", "actions", "queues", "bills")
TITLES = {name: name.title() or "Overview" for name in PAGES}
MOST_BILL_ROWS = 1000  # a bill is not cut into pages, so that it adds up and prints whole

Query = Mapping[str, str]


def subject_of(name: str, query: Query, viewer: Viewer) -> Workload | str | None:
    """The workload, or the node's name, whose details this page needs and its viewer may see."""
    workload = Workload(*(query.get(field, "") for field in Workload._fields))
    if name == "workload" and viewer.may_read(workload.namespace):
        return workload
    return workload.name if name == "node" and viewer.nodes else None


def draw(name: str, whole: Overview, viewer: Viewer, query: Query, details: PageDetails) -> tuple[str, HTTPStatus]:
    view, subject = whole.seen_by(viewer), subject_of(name, query, viewer)
    shown = {"savings": viewer.sees_all, "nodes": viewer.nodes, "sleep": view.sleepers or name == "sleep"}
    titles = {page: title for page, title in TITLES.items() if shown.get(page, True)}
    frame = {"view": view, "viewer": viewer, "query": query, "titles": titles, "page": name, "details": details}
    if viewer.namespaces == frozenset() and name in titles.keys() - {"nodes"}:
        return _render("no_rights", **frame), HTTPStatus.OK
    own = _of_subject(view, subject, details) if subject else _of_list(name, view, viewer, query)
    if own is None or not (subject or name in titles):
        return _render("missing", **frame), HTTPStatus.NOT_FOUND
    return _render(name or "overview", **frame, **own), HTTPStatus.OK


def sign_in(then: str, problem: str = "") -> str:
    """`then` is the page that the viewer had asked for."""
    return _render("sign_in", then=then, problem=problem)


def _of_list(name: str, view: Overview, viewer: Viewer, query: Query) -> dict[str, object]:
    if name == "bills" and view.bills:
        lines, order = arranged(view.bills.lines, query, "charge")
        bill = as_page.parts_of(view.bills, MOST_BILL_ROWS, lines, advice=viewer.sees_all)
        return {"bill": bill, "shown": TablePage([], len(lines), 0, order)}
    if name == "workloads" and "blocker" in query:
        held = {key for each in view.blockers if each.detail == query["blocker"] for key in each.workloads}
        keys = pl.DataFrame(list(held), dict.fromkeys(Workload._fields, pl.String), orient="row")
        return {"workloads": view.workloads.join(keys, Workload._fields, "semi", maintain_order="left")}
    return {"workloads": view.workloads}


def _of_subject(view: Overview, subject: Workload | str, details: PageDetails) -> dict[str, object] | None:
    """None if it does not exist."""
    if isinstance(subject, str):
        assert view.nodes is not None
        found, pods = view.nodes.filter(name=subject), view.pods.filter(node=subject)
        here = {("Node", "", subject), *(("Pod", *each) for each in pods.select("namespace", "name").iter_rows())}
        actions, past = [each for each in view.actions if each[1:4] in here], details.past
    else:
        found = view.workloads.filter(**subject._asdict())
        pods = view.pods.filter(namespace=subject.namespace, kind=subject.kind, workload=subject.name)
        actions = [each for each in view.actions if each.workload == subject]
        past = with_sizes(details.past, details.sizes, found, view.time) if len(found) else None
    return {"row": found.row(0, named=True), "pods": pods, "actions": actions, "past": past} if len(found) else None


def action_table(view: Overview, query: Query) -> pl.DataFrame:
    """Only a search needs the reasons in words."""
    rows = [
        (at, *each[:4], f"{each.why.reason} {each.why.sentence(view.currency)}" if query.get("q") else "")
        for at, each in enumerate(view.actions)
    ]
    texts = dict.fromkeys(("kind", "namespace", "name", "why"), pl.String)
    return pl.DataFrame(rows, {"at": pl.Int64, "time": pl.Float64, **texts}, orient="row")


def sleep_table(view: Overview) -> pl.DataFrame:
    rows = [
        (
            *each.workload,
            str(each.state),
            str(each.reason),
            Why(each.reason, each.detail).sentence(),
            each.since,
            each.wake_ups,
            each.wake_seconds,
        )
        for each in view.sleepers
    ]
    texts = dict.fromkeys((*Workload._fields, "state", "reason", "detail"), pl.String)
    return pl.DataFrame(rows, {**texts, "since": pl.Float64, "wake_ups": pl.Int64, "took": pl.Float64}, orient="row")


def amount(resource: str, value: float | None) -> str:
    return "-" if value is None else with_unit(resource, value)


def money(value: float, currency: str) -> str:
    return f"{round(value, 2) + 0.0:,.2f} {currency}".rstrip()


def _render(template: str, **values: object) -> str:
    return _environment().get_template(f"{template}.html").render(values)


@cache
def _environment() -> Environment:
    made = environment(__package__, as_page.__package__, charts.__package__)
    made.filters["clock"] = lambda time, form="%Y-%m-%d %H:%M:%S": datetime.fromtimestamp(time, UTC).strftime(form)
    helpers = (listing, searched, action_table, sleep_table, use_charts, terms_in, amount, money, format_duration)
    made.globals.update({each.__name__: each for each in helpers})
    made.globals.update(wording=wording, ROWS=ROWS, RESOURCES=RESOURCES, NODE_SEARCHES=NODE_SEARCHES)
    made.globals.update(NAMES={"cpu": "CPU", "memory": "Memory"}, ABOUT_MOVES=set(MoveReason) - {MoveReason.MOVED})
    return made
