"""Replays a cluster's history through kubesnug's decisions, from today's nodes, and sets the bill beside today's."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import msgspec.structs
import numpy as np

from kubesnug.app.blockers.find import find_blockers
from kubesnug.app.blockers.model import Block, Blocker
from kubesnug.app.blockers.replay import Start, own_price
from kubesnug.app.plan import gaps, waste
from kubesnug.app.plan.demand import committable
from kubesnug.app.plan.history import Histories
from kubesnug.app.plan.model import HOURS_PER_MONTH, Bill, Cost, Filter, Inventory, Plan
from kubesnug.app.plan.room import machines
from kubesnug.app.plan.scenario import ScenarioInput, make_scenario
from kubesnug.app.plan.usual_size import usual_share
from kubesnug.app.replay.figures import measure
from kubesnug.app.replay.outcome import Outcome
from kubesnug.app.replay.product import Product
from kubesnug.app.replay.reports.wording import COARSE
from kubesnug.app.replay.scenario import Scenario, Schedule
from kubesnug.app.replay.simulate import drive
from kubesnug.core.arrays import Mask
from kubesnug.core.objects import InstanceType
from kubesnug.core.prices import PriceList, is_spot, sources
from kubesnug.core.units import CPU, HOUR, STEP, STEPS_PER_DAY, STEPS_PER_HOUR
from kubesnug.features.nodes.decisions.pools import Machine

LEAST_HISTORY = 4 * HOUR
# A pod that waits this share of its time has no place. Less is the wait for a new node.
NO_PLACE_SHARE = 0.05
REPLAY_SHARE = 0.7  # of the progress bar; the rest is the blockers'
NO_PLACE = "No node could take these, so the proposal only estimates the room for", "add a node pool that suits them"
NO_HISTORY = "These have no history, and count as their requests", "see why with kubesnug doctor"

OnStep = Callable[[float], None]  # takes the share of the replay that is done


def with_cost(
    plan: Plan,
    inventory: Inventory,
    chosen: Filter,
    prices: PriceList,
    region: str,
    spare: int,
    on_step: OnStep,
    cores: Sequence[float] = (),
) -> Plan:
    """Where no cost can be worked out, the plan gets a note instead."""
    histories = Histories(plan.evidence)
    ground = ScenarioInput(inventory, histories, machines(inventory, histories, prices), chosen, prices, region)
    if obstacle := _obstacle(ground, plan):
        return msgspec.structs.replace(plan, notes=(f"No cost was worked out: {obstacle}.", *plan.notes))
    return msgspec.structs.replace(plan, cost=_cost(ground, plan, spare, on_step, cores))


def _obstacle(ground: ScenarioInput, plan: Plan) -> str:
    if not ground.inventory.has_all_pods or "nodes" in ground.inventory.forbidden:
        return "that takes permission to list the nodes and all namespaces' pods"
    if not any(each.pods and not each.fixed for each in ground.machines):
        by_pod = HOURS_PER_MONTH * sum(each.price.hourly for each in ground.machines if each.price.per_pod)
        paid = f"the pods are paid for by their requests, about {by_pod:,.0f} {ground.prices.currency} a month"
        return f"{paid}, so only smaller sizes save money" if by_pod else "no pod runs on a worker node"
    if not any(each.price.hourly for each in ground.machines):
        return "every node's price is zero"
    if plan.evidence.partial:
        return "part of the history is missing, so a replay would need too few nodes"
    return "a replay needs at least 4 hours of history" if ground.histories.steps * STEP < LEAST_HISTORY else ""


def _cost(ground: ScenarioInput, plan: Plan, spare: int, on_step: OnStep, cores: Sequence[float]) -> Cost:
    scenario = make_scenario(ground, as_today=True)
    assert scenario.real
    pods, steps, first = scenario.real.pods, len(scenario.usage), scenario.first_scored
    kept = {sizing.workload: sizing.pooled.kept for _, sizing in plan.entries if sizing.pooled.kept}
    policies = {sizing.workload: sizing.pooled.bounds() for _, sizing in plan.entries}
    scenario = replace(scenario, real=(real := replace(scenario.real, policies=policies, kept_requests=kept)))
    done = iter(np.linspace(0, REPLAY_SHARE, steps - first).tolist())
    product = Product(scenario.workloads, scenario.declared, scenario.catalog, plan.settings, real, scenario.traits)
    schedule = drive(scenario, product, lambda: on_step(next(done)))
    product.simulated.measure_again()
    end = Start.of(product.snapshot, product.simulated.now, plan.settings, real, own_price)
    blockers = find_blockers(end, lambda share: on_step(REPLAY_SHARE + (1 - REPLAY_SHARE) * share))
    pinned = {workload for each in blockers if each.reason == Block.PINNED for workload in each.workloads}
    waiting = _set_aside_waiting(scenario, schedule)
    unschedulable = {pods[at].workload for at in np.flatnonzero(waiting.any(axis=0)).tolist()}

    settled = first + min((steps - first) // 4, STEPS_PER_DAY)
    first_moves = int(_measure(scenario, schedule, first).series.moves[: settled - first + 1].sum())
    outcome = _measure(scenario, schedule, settled)
    fixed = _bill([each for each in ground.machines if each.fixed])
    spare = min(spare, len(real.nodes) - 1)
    commonest = _commonest(schedule, settled)
    unmeasured = sorted({pod.workload for pod in pods} - ground.histories.workloads)
    # Their room is charged in nodes of the commonest type, or the proposal would be cheaper for leaving them out.
    unplaced = float(waiting[settled - first :].mean(axis=0) @ (scenario.declared / commonest.allocatable).max(axis=1))
    share = usual_share(ground.machines, cores, plan.evidence.end, scenario.time_of(settled), scenario.time_of(steps))
    return Cost(
        today=_bill(ground.machines, share),
        proposal=_proposal(outcome, _mean_prices(schedule, settled), fixed, commonest, spare + unplaced),
        most_nodes=int(outcome.series.nodes.max() + fixed.nodes + spare),
        spare_nodes=spare,
        currency=ground.prices.currency,
        nodes_now=len(ground.machines),
        guessed_prices=sum(each.price.guessed for each in ground.machines),
        price_sources=_price_sources(ground),
        start=scenario.time_of(first),
        settled=scenario.time_of(settled),
        end=scenario.time_of(steps),
        figures=outcome.figures,
        demand=committable(schedule, ground.machines, [commonest] * spare, range(settled, steps)),
        first_moves=first_moves,
        waste=waste.divide(
            ground.machines, ground.histories, {pod.node or "" for pod in pods if pod.workload in pinned}, share
        ),
        blockers=(
            *Blocker.of_any(sorted(unschedulable), Block.NO_PLACE, *NO_PLACE),
            *blockers,
            *Blocker.of_any(unmeasured, Block.NO_HISTORY, *NO_HISTORY),
        ),
        caveats=tuple(_caveats(ground, share)),
    )


def _set_aside_waiting(scenario: Scenario, schedule: Schedule) -> Mask:
    """A pod does not run while it waits. Returns, by scored step and pod, when those wait that find no place."""
    usage = scenario.usage[scenario.first_scored :]
    waiting = ~np.isnan(scenario.usage[:, :, CPU])
    running = waiting[scenario.first_scored :].sum(axis=0)
    for stay in schedule.stays:
        waiting[stay.start : stay.end, stay.workload] = False
    waiting = waiting[scenario.first_scored :]
    usage[waiting] = np.nan
    return np.asarray(waiting & (waiting.sum(axis=0) > NO_PLACE_SHARE * running))


def _measure(scenario: Scenario, schedule: Schedule, first: int) -> Outcome:
    leases = [each for each in schedule.leases if each.end > first]
    scored = replace(scenario, first_scored=first, catalog=tuple(each.shape for each in leases))
    return measure(scored, Schedule(leases, [each for each in schedule.stays if each.end > first]))


def _commonest(schedule: Schedule, settled: int) -> InstanceType:
    """The shape of the node that carries the most pod time."""
    carried: Counter[str] = Counter()
    for stay in schedule.stays:
        carried[stay.node] += max(stay.end - max(stay.start, settled), 0)
    return max(schedule.leases, key=lambda lease: carried[lease.node]).shape


def _mean_prices(schedule: Schedule, settled: int) -> dict[str, float]:
    """Nodes of one type may differ in price, as by their zone."""
    by_type = defaultdict(list)
    for lease in (each for each in schedule.leases if each.end > settled):
        by_type[lease.shape.name].append((lease.shape.price, lease.end - max(lease.start, settled) or 1))
    return {
        name: sum(price * steps for price, steps in own) / sum(steps for _, steps in own)
        for name, own in by_type.items()
    }


def _bill(fleet: Sequence[Machine], share: float = 1.0) -> Bill:
    counts = ((each, 1 if each.fixed or share == 1 else share) for each in fleet)
    return _summed((each.type, count, count * each.price.hourly) for each, count in counts)


def _proposal(outcome: Outcome, prices: Mapping[str, float], fixed: Bill, usual: InstanceType, spare: float) -> Bill:
    hours, charged = len(outcome.series.nodes) / STEPS_PER_HOUR, outcome.node_hours
    # The mean prices leave out the time to boot and drain, so they only divide the replay's cost.
    scale = outcome.figures.cost / sum(prices[name] * each for name, each in charged.items())
    replayed = ((name, each / hours, scale * prices[name] * each / hours) for name, each in charged.items())
    kept = ((name, count, fixed.hourly_by_type[name]) for name, count in fixed.by_type.items())
    return _summed([*replayed, *kept, (usual.name, spare, spare * usual.price)])


def _summed(lines: Iterable[tuple[str, float, float]]) -> Bill:
    """From types, counts and the hourly cost of each count. The commonest type comes first."""
    counts, costs = dict[str, float](), dict[str, float]()
    for name, count, hourly in lines:
        counts[name], costs[name] = counts.get(name, 0) + count, costs.get(name, 0) + hourly
    by_type = dict(sorted(counts.items(), key=lambda each: (-each[1], each[0])))
    return Bill(nodes=sum(counts.values()), hourly=sum(costs.values()), by_type=by_type, hourly_by_type=costs)


def _price_sources(ground: ScenarioInput) -> str:
    return sources((each.type, each.price) for each in ground.machines)


def _caveats(ground: ScenarioInput, share: float) -> Iterator[str]:
    guessed = any(each.price.guessed for each in ground.machines)
    yield _price_sources(ground) + " Give real prices with --catalog." * guessed
    today = "Today's cost is that of the nodes that run now"
    if share != 1:
        today += f", times {share:.2f}, which was their mean size over the proposal's time, by cores"
    yield f"{today}. The proposal assumes that its namespaces are enrolled."
    if 0 < sum(is_spot(each.node) for each in ground.machines) < len(ground.machines):
        yield "The proposal keeps using today's spot nodes, but buys more only of a tainted spot pool."
    if gaps.BUDGETS in ground.inventory.forbidden:
        yield gaps.unreadable(gaps.BUDGETS)
    if ground.histories.steps < 2 * STEPS_PER_DAY:
        yield "The replay covers less than a day, so it may miss the daily peak."
    yield COARSE
