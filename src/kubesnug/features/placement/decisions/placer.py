"""Chooses a node for a pod: kube-scheduler's rules, then the load line, then the scores."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from kubesnug.core.actions import NodeVerdict, Place
from kubesnug.core.arrays import Floats, Mask
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.risk import loads_and_lines, node_loads, pod_loads
from kubesnug.core.offline_settings import ColocationSettings
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.scoring import Pooled
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import CPU, MEMORY, RESOURCES, Amount
from kubesnug.features.placement.decisions import pooled, spreading, surplus
from kubesnug.features.placement.decisions.capacity_types import capacity_refusals
from kubesnug.features.placement.decisions.constraints import preferred, required
from kubesnug.features.placement.decisions.offline_fit import OfflineFit
from kubesnug.features.placement.decisions.pinned import peaks, too_small_for_peaks
from kubesnug.features.placement.decisions.refusal import Refusal, passing
from kubesnug.features.placement.decisions.room import SpareRoom
from kubesnug.features.placement.decisions.scoring import policies


class Placer:
    """Pods and nodes are rows. A pod must be on no node when it is asked about.

    An online pod is judged as though offline pods held no CPU, memory or slots; `making_way` deals with those.
    """

    def __init__(self, snapshot: Snapshot, now: float) -> None:
        snapshot.forecast_new_pods(now)
        self.snapshot, self.now = snapshot, now
        self.cluster, self.settings, self.model = snapshot.cluster, snapshot.settings, snapshot.model

    @cached_property
    def room(self) -> SpareRoom:
        """What is left to offline pods."""
        return SpareRoom(self.cluster, self.model, self.settings.of(ColocationSettings))

    def choose(self, pod: int, among: Mask | None = None, *, starting: bool = False, packing: bool = False) -> int:
        """The best safe node, or NOWHERE. A pod that is `starting` now keeps away from others that are.

        That one, and one that moves for the sake of `packing`, goes to a node that will stay.
        """
        nodes = self.cluster.nodes
        allowed = self.allowed(pod, nodes.live if among is None else among & nodes.live)
        if (item := self.cluster.pods[pod]).never_moves:
            size = peaks(self.cluster, np.array([pod]))[0, CPU], item.memory_to_grow_into
            by_cpu, by_memory = allowed & (nodes.allocatable >= size).T
            for large in (by_cpu & by_memory, by_memory):
                if (large != allowed).any() and (node := self._best(pod, large, starting, packing)) != NOWHERE:
                    return node
        return self._best(pod, allowed, starting, packing)

    def _best(self, pod: int, allowed: Mask, starting: bool, packing: bool) -> int:
        if not (starting or packing):
            costs = self._costs(pod, allowed)
            safe = costs < np.inf
        else:
            # Risk is the dear part, so it is first worked out only for the nodes that would win if they were safe.
            crowding = self._starting_costs(pod) if starting else spreading.last_slots(self.cluster)
            costs = self._costs(pod, first := self._likeliest_to_stay(pod, allowed, crowding))
            if not (safe := costs < np.inf).any() and (first != allowed).any():
                costs = self._costs(pod, allowed & ~first)
                safe = self._likeliest_to_stay(pod, costs < np.inf, crowding)
            costs = np.where(safe, costs + crowding, np.inf)
        if not safe.any():
            return NOWHERE
        total = sum(weight * score for _, weight, score in self._scores(pod, safe, costs))
        return int(np.argmax(np.where(safe, total, -np.inf)))

    def allowed(self, pod: int, among: Mask) -> Mask:
        """By every rule but those of room and of the load line."""
        return passing(among, self._rules(pod))

    def constraints_allow(self, pod: int, node: int) -> bool:
        return not any(refusal.nodes[node] for refusal in self._constraints(pod))

    def book(self, pod: int, node: int) -> None:
        self.cluster.assign(pod, node)
        self.cluster.pods.placed_at[pod] = self.now
        if not self.cluster.pods.colocated[pod]:
            vars(self).pop("room", None)

    def nominate(self, pod: int, node: int, remark: str = "") -> Place:
        name = self.cluster.nodes[node].name
        why = Why(Reason.NOMINATED, f"{name} {remark}".rstrip(), self.load_numbers(node, pod))
        self.book(pod, node)
        return Place(self.cluster.pods[pod].uid, name, why)

    def refusals(self, pod: int) -> list[Refusal]:
        """Every rule's answer, the load line's last."""
        nodes, requests = self.cluster.nodes, self.cluster.pods.requests[pod]
        if self.cluster.pods.colocated[pod]:
            return [*self._rules(pod), *OfflineFit(self.room, pod, nodes.live, self.settings, self.now).refusals()]

        def no_room(resource: int) -> Refusal:
            room = np.where(nodes.stale, nodes.allocatable[:, resource], nodes.advertised[:, resource])
            name, free = RESOURCES[resource], room - nodes.requested[:, resource]
            return Refusal(
                ~pooled.have_room(node_loads(self.cluster), pod_loads(self.cluster), pod, resource),
                lambda node: Why(
                    Reason.REQUESTS_DO_NOT_FIT, name, {f"asked_{name}": requests[resource], f"free_{name}": free[node]}
                ),
            )

        slots = Refusal(
            nodes.pod_count >= nodes.slots, lambda node: Why(Reason.NO_POD_SLOT, "", {"slots": nodes.slots[node]})
        )
        fit = [slots, no_room(CPU), no_room(MEMORY)]
        fitting = passing(nodes.live, fit)
        line = Refusal(
            fitting & np.isinf(self._costs(pod, fitting)),
            lambda node: Why(Reason.OVER_LOAD_LINE, "", self.load_numbers(node, pod)),
        )
        return [*self._rules(pod), *fit, line]

    def explain(self, pod: int) -> list[NodeVerdict]:
        """Every node's verdict on this pod, as though it were waiting; the best node first."""
        host = self.cluster.pods.node[pod]
        self.cluster.unassign(pod)
        verdicts = self._verdicts(pod)
        if host != NOWHERE:
            self.cluster.assign(pod, host)
        return verdicts

    def _verdicts(self, pod: int) -> list[NodeVerdict]:
        nodes, refusals = self.cluster.nodes, self.refusals(pod)
        safe = passing(nodes.live, refusals)
        costs = self._costs(pod, safe) + (crowding := self._starting_costs(pod))
        scores = list(self._scores(pod, safe, costs)) if safe.any() else []
        staying = self._likeliest_to_stay(pod, safe, crowding) if safe.any() else safe
        if (staying != safe).any():  # it outweighs all the others together
            scores.append(("staying-node", 1 + sum(weight for _, weight, _ in scores), 100.0 * staying))
        total = sum((weight * score for _, weight, score in scores), np.zeros(len(safe)))
        total /= sum(weight for _, weight, _ in scores) or 1.0
        verdicts = []
        for node in np.flatnonzero(nodes.live).tolist():
            load, line = self.load_and_line(node, pod)
            verdicts.append(
                NodeVerdict(
                    node=nodes[node].name,
                    refusals=tuple(refusal.why(node) for refusal in refusals if refusal.nodes[node]),
                    score=float(total[node]) if safe[node] else None,
                    scores={name: float(score[node]) for name, _, score in scores if safe[node]},
                    load=load,
                    line=line,
                    judged_by_requests=bool(nodes.stale[node]),
                )
            )
        return sorted(verdicts, key=lambda verdict: np.inf if verdict.score is None else -verdict.score)

    def load_and_line(self, node: int, pod: int | None = None) -> tuple[Amount, Amount]:
        """The node as it is, against the line at which it is relieved; or with a pod, against the line for placing."""
        cluster, strain = self.cluster, 1.0 if pod is None else pooled.PACKING.most_risk
        only = np.zeros_like(cluster.nodes.live)
        only[node] = True
        load, line = loads_and_lines(self.model, node_loads(cluster), pod_loads(cluster), only, pod, strain)
        return Amount(*load[node].tolist()), Amount(*line[node].tolist())

    def load_numbers(self, node: int, pod: int | None = None) -> dict[str, float]:
        load, line = self.load_and_line(node, pod)
        return {"load_cpu": load.cpu, "line_cpu": line.cpu, "load_memory": load.memory, "line_memory": line.memory}

    def _constraints(self, pod: int) -> Iterator[Refusal]:
        yield from required.refusals(self.cluster, pod)
        yield from capacity_refusals(self.cluster, pod, self.settings)

    def _rules(self, pod: int) -> Iterator[Refusal]:
        yield from self._constraints(pod)
        yield from self.thresholds(pod)

    def thresholds(self, pod: int) -> Iterator[Refusal]:
        """The limits on a node's use that hold beside the load line."""
        pressure = self.cluster.nodes.pressure
        yield Refusal(pressure >= 1, lambda node: Why(Reason.UNDER_PRESSURE, "", {"of_threshold": pressure[node]}))
        for policy in self.settings.scoring:
            if not isinstance(policy, Pooled):
                yield from policies.refusals(policy, self.cluster, pod, self.now)

    def _costs(self, pod: int, among: Mask) -> Floats:
        cluster = self.cluster
        if cluster.pods.colocated[pod]:
            return OfflineFit(self.room, pod, among, self.settings, self.now).costs()
        if cluster.pods[pod].never_moves:
            among = among & ~too_small_for_peaks(cluster, pod)
        costs = pooled.costs_of_adding(self.model, pooled.PACKING, node_loads(cluster), among, pod_loads(cluster), pod)
        if (among & cluster.staying_nodes).any():
            costs += pooled.footprint(pod_loads(cluster), pod) * spreading.over_staying_nodes(cluster, pod, among)
        return costs

    def _likeliest_to_stay(self, pod: int, safe: Mask, crowding: Floats) -> Mask:
        cluster, packs = self.cluster, any(isinstance(each, Pooled) and each.weight for each in self.settings.scoring)
        if cluster.pods.colocated[pod] or not packs or not (uncrowded := safe & (crowding == 0)).any():
            return safe
        if cluster.ranked_at != (cluster.usage.version, cluster.scales_down):
            surplus.rank_nodes(cluster, self.model)
        return surplus.likeliest_to_stay(cluster, pod, uncrowded)

    def _starting_costs(self, pod: int) -> Floats:
        return spreading.start_up_shortfall(self.cluster, pod, self.now) + spreading.last_slots(self.cluster)

    def _scores(self, pod: int, safe: Mask, costs: Floats) -> Iterator[tuple[str, float, Floats]]:
        for policy in self.settings.scoring:
            if isinstance(policy, Pooled):
                # 100 for the cheapest node, and 50 for one that is dearer by the pod's own size.
                own = pooled.footprint(pod_loads(self.cluster), pod)
                yield policy.name, policy.weight, 100 / (1 + (costs - costs.min()) / own)
            else:
                yield policy.name, policy.weight, policies.score(policy, self.cluster, pod, safe, self.now)
        yield from preferred.preferences(self.cluster, pod, safe)
