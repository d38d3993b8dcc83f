"""What an edit has changed and left, in Markdown for a pull request."""

from collections.abc import Iterator, Mapping, Sequence

from kubesnug.app.plan.edit.editing import EditOutcome
from kubesnug.app.plan.model import HOURS_PER_MONTH, Plan, worth
from kubesnug.app.plan.reports import wording
from kubesnug.cluster.kube.writes import quantity
from kubesnug.core.objects import Node
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.sentences import with_unit
from kubesnug.core.text import counted, printable
from kubesnug.core.units import Amount

MOST_LISTED = 200  # a pull request's text has a limit


def summary(plan: Plan, outcomes: Sequence[EditOutcome], nodes: Sequence[Node], unread: Mapping[str, str]) -> str:
    edited = [each for each in outcomes if each.edits]
    lines = [f"# Right-size {counted(len(edited), 'workload')}" if edited else "# No file is changed"]
    if edited:
        lines += [
            "",
            _saving(plan, edited, nodes),
            "",
            f"kubesnug read {wording.scope(plan)}. The sizes are safe without it.",
        ]
        lines += ["", "| Workload | Container | Change | Reason | File |", "|---|---|---|---|---|"]
        lines += _at_most([row for each in edited for row in _rows(each)])
    if done := [_name(each) for each in outcomes if each.changes and not each.edits]:
        lines += ["", f"The files already have the new sizes of {', '.join(_at_most(done))}."]
    left = [f"- {_name(each)}: {_code(cause)}" for each in outcomes for cause in each.left]
    unreadable = [f"- {_code(name)}: {_code(cause)}" for name, cause in unread.items()]
    for title, items in {"Not changed": left, "Files that were not read": unreadable}.items():
        lines += ["", f"## {title}", "", *_at_most(items)] * bool(items)
    return "\n".join(lines)


def _saving(plan: Plan, edited: Sequence[EditOutcome], nodes: Sequence[Node]) -> str:
    freed = Amount(sum(each.freed.cpu for each in edited), sum(each.freed.memory for each in edited))
    amounts = (
        f"{'frees' if amount >= 0 else 'adds'} {with_unit(name.lower(), abs(amount))} of {name}"
        for amount, name in zip(freed, ("CPU", "memory"), strict=True)
    )
    text = f"Over all replicas, this {' and '.join(amounts)} in requests."
    if (value := worth(freed)) <= 0:
        return text
    if plan.cost and (capacity := sum(worth(node.allocatable) for node in nodes)):
        price = f"{wording.monthly(plan.cost, plan.cost.today.hourly * value / capacity)} a month on today's nodes"
    else:
        price = f"{value * HOURS_PER_MONTH:,.0f} USD a month at usual cloud prices"
    return f"{text} That much capacity costs about {price}, which is saved as the node autoscaler removes nodes."


def _rows(outcome: EditOutcome) -> Iterator[str]:
    proposal = outcome.entry.sizing.standalone
    files = ", ".join(map(_code, sorted({each.below.file for each in outcome.edits})))
    for advice in (each for each in proposal.containers if each.container in outcome.changes):
        changes = (
            f"{resource} {side[:-1]} {wording.amount(resource, getattr(advice.current, side).get(resource))} to "
            + wording.amount(resource, value)
            for (side, resource), value in outcome.changes[advice.container].items()
        )
        why = wording.reason(proposal, advice)
        yield _row(
            _name(outcome),
            _code(advice.container),
            ", ".join(changes),
            # That reason is about the resource that does not change, which only its detail tells.
            (why if why.reason is Reason.HPA_READS_IT else Why(why.reason)).sentence(),
            files,
        )
    for change in outcome.hpa_changes:
        target = change.target
        absolute = (
            f"{target.resource} target {target.utilization:g}% to {quantity(target.resource, change.average_value)}"
        )
        yield _row(_name(outcome), f"HPA {_code(target.hpa)}", absolute, "It scales at the same use.", files)


def _row(*cells: str) -> str:
    return "| " + " | ".join(each.replace("|", r"\|") for each in cells) + " |"


def _name(outcome: EditOutcome) -> str:
    namespace, _, name = outcome.entry.sizing.workload
    return _code(f"{namespace}/{name}")


def _code(text: str) -> str:
    """Names and paths stay text, and mention nobody."""
    return f"`{printable(text).replace('`', '?')}`"


def _at_most(lines: list[str]) -> list[str]:
    return lines[:MOST_LISTED] + [f"and {len(lines) - MOST_LISTED:,} more"] * (len(lines) > MOST_LISTED)
