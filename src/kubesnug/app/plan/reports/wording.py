"""What the terminal, the documents and the page all say about a plan."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from kubesnug.app.blockers.model import Block, Blocker
from kubesnug.app.plan.model import HOURS_PER_MONTH, Cost, Plan, PlannedWorkload
from kubesnug.core.objects import Workload
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.sentences import with_unit
from kubesnug.core.text import counted
from kubesnug.core.units import CPU, DAY, MEMORY, RESOURCES, Amount, format_amount
from kubesnug.features.sizing.decisions.live.stateful import is_stateful
from kubesnug.features.sizing.kube.hpa_targets import is_convertible
from kubesnug.features.sizing.model.recommendations import Grounds, Proposal, Recommendation
from kubesnug.features.sizing.settings import SizingSettings

NOT_MONEY = "Freed requests are not money: only nodes that go save any."
POOLED = (
    "With `kubesnug run`, pods get pooled requests instead. These can be closer to use, "
    "as kubesnug then places the pods and watches each node's load."
)
CONFIDENCE = "Confidence is high with a full week of history and no kill or throttling, and low with under a day."
MOST_NAMED = 3
_PLAIN = (Reason.FOLLOWS_USE, Reason.RIGHT_SIZED)


def containers(plan: Plan) -> Iterator[tuple[PlannedWorkload, Recommendation]]:
    return ((entry, each) for entry in plan.entries for each in entry.sizing.standalone.containers)


def scope(plan: Plan) -> str:
    evidence, count = plan.evidence, sum(1 for _ in containers(plan))
    until = f"{datetime.fromtimestamp(evidence.end, UTC):%Y-%m-%d %H:%M} UTC"
    history = f"{evidence.covered / DAY:.1f} days of history to {until}"
    return f"{counted(count, 'container')} in {counted(len(plan.entries), 'workload')}, from {history}"


def freed(plan: Plan, *, pooled: bool = False) -> Amount:
    """By the patches, or if all namespaces were enrolled."""
    amounts = [(sizing.pooled if pooled else sizing.standalone).freed for _, sizing in plan.entries]
    return Amount(sum(each.cpu for each in amounts), sum(each.memory for each in amounts))


def has_pooled(plan: Plan) -> bool:
    return any(sizing.pooled.sizes for _, sizing in plan.entries)


def requests(plan: Plan) -> list[str]:
    """In paragraphs."""
    changed = sum(bool(sizing.standalone.patch) for _, sizing in plan.entries)
    limits = (
        "" if plan.settings.of(SizingSettings).limits else " No limit is added or lowered; --limits advises on those."
    )
    paragraphs = [
        f"New sizes for {counted(changed, 'workload')} {_change(freed(plan))}. They are safe without kubesnug, and "
        f"--edit DIR or --patches DIR writes them.{limits} {NOT_MONEY}"
    ]
    if has_pooled(plan):
        sentences = [f"{POOLED} They would {_change(freed(plan, pooled=True))}.", *_why_pooled_frees_less(plan)]
        paragraphs.append(" ".join(sentences + ["The saving is worked out with them."] * bool(plan.cost)))
    return paragraphs


def changes_limits(plan: Plan) -> bool:
    return any(each.recommended and each.recommended.limits != each.current.limits for _, each in containers(plan))


def reason(proposal: Proposal, container: Recommendation) -> Why:
    """A new QoS class outranks a plain reason."""
    changes = (note for note in proposal.notes if note.reason is Reason.QOS_CHANGED)
    return next(changes, container.why) if container.why.reason in _PLAIN else container.why


def remarks(entry: PlannedWorkload, container: Recommendation) -> list[str]:
    """The main reason first."""
    proposal = entry.sizing.standalone
    whys = dict.fromkeys(why.sentence() for why in (reason(proposal, container), *container.notes, *proposal.notes))
    return [*whys, *([f"No patch: {entry.live.by_hand}."] if entry.live.by_hand and proposal.patch else [])]


def grounds(seen: Grounds) -> str:
    use = [
        f"{name} is typically {with_unit(resource, seen.typical[resource])} and peaks at {with_unit(resource, peak)}"
        for resource, name in zip(RESOURCES, ("CPU", "memory"), strict=True)
        if (peak := seen.peak.get(resource)) is not None
    ]
    return "; ".join([f"Seen for {seen.covered / DAY:.1f} of {seen.window / DAY:.3g} days", *use]) + "."


def blocked(cost: Cost, blocker: Blocker) -> str:
    money = "nothing"
    if blocker.hourly:
        money = f"{monthly(cost, blocker.hourly)} a month" + f" ({counted(blocker.nodes, 'node')})" * bool(
            blocker.nodes
        )
    if blocker.reason == Block.TOGETHER:
        return f"{blocker.detail} cost {money}."
    found = f"{blocker.detail}{': ' if blocker.workloads else ''}{_named(blocker.workloads)}."
    if blocker.hourly is not None:
        found += f" That costs {money}." if blocker.hourly else " Removing this blocker alone would save nothing."
    return found + f" To remove it, {blocker.fix}." * bool(blocker.fix)


def fixes(blocker: Blocker) -> list[str]:
    """The first few, each to be copied as it stands. One command may serve several workloads."""
    named = (fix if blocker.fix else f"{key.namespace}/{key.name}: {fix}" for key, fix in blocker.fixes.items())
    return list(dict.fromkeys(named))[:MOST_NAMED]


def monthly(cost: Cost, hourly: float) -> str:
    return f"{hourly * HOURS_PER_MONTH:,.0f} {cost.currency}".rstrip()


def percent(value: float) -> str:
    return f"{round(value, 4):g}%"


def amount(resource: str, value: float | None) -> str:
    return "-" if value is None else format_amount(RESOURCES.index(resource), value)


def cores(value: float) -> str:
    return f"{format_amount(CPU, value)} of CPU" if abs(value) < 1 else counted(round(value, 2), "core")


def signed(freed: Amount) -> str:
    """What grows is said in words, as a minus sign is easily missed."""
    parts = zip(
        freed,
        (
            counted(round(abs(freed.cpu), 2 if abs(freed.cpu) >= 0.1 else 3), "core"),
            format_amount(MEMORY, abs(freed.memory)),
        ),
        strict=True,
    )
    return ", ".join(
        f"{'adds ' * (value < 0)}{text}" for value, text in sorted(parts, key=lambda each: each[0] < 0) if value
    )


def _named(workloads: Sequence[Workload]) -> str:
    names = [f"{each.namespace}/{each.name}" for each in workloads[:MOST_NAMED]]
    return ", ".join(names) + (f" and {rest:,} more" if (rest := len(workloads) - len(names)) else "")


def _why_pooled_frees_less(plan: Plan) -> Iterator[str]:
    """Pooled requests are the smaller ones, so a reader expects them to free more."""
    for index, (resource, name) in enumerate(zip(RESOURCES, ("CPU", "memory"), strict=True)):
        if freed(plan, pooled=True)[index] >= freed(plan)[index]:
            continue
        by_cause = defaultdict(list)
        for entry in plan.entries:
            if entry.sizing.pooled.freed[index] < entry.sizing.standalone.freed[index]:
                by_cause[_held_by(plan, entry, resource)].append(entry.sizing.workload)
        causes = ", and ".join(f"{cause} ({_named(workloads)})" for cause, workloads in by_cause.items())
        yield f"That is less {name} than the new sizes free, because {causes}."


def _held_by(plan: Plan, entry: PlannedWorkload, resource: str) -> str:
    live, settings = entry.live, plan.settings.of(SizingSettings)
    if any(each.resource == resource and not is_convertible(each, settings) for each in live.percentages):
        return "`run` keeps the requests that an HPA reads where it may not edit that HPA, as under GitOps"
    if not live.resource_policy.resize:
        return "some workloads have opted out of live sizes"
    if not entry.sizing.pooled.sizes:
        return "`run` cannot size some workloads now"
    if resource == "memory" and is_stateful(live.spec.workload):
        return "a StatefulSet's memory falls in steps, of which only the next is counted"
    return "current use, node load, bounds or quotas hold some pooled requests higher"


def _change(freed: Amount) -> str:
    cpu = cores(abs(freed.cpu))
    first, second = ("add" if value < 0 else "free" for value in freed)
    memory = f"{format_amount(MEMORY, abs(freed.memory))} of memory"
    return f"{first} {cpu} and {f'{second} ' * (first != second)}{memory} in requests"
