"""Which pods get their original sizes back first, how much of them in place, and which must be replaced for it."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kubesnug.core.objects import Container
from kubesnug.core.sizes import Size, size_of
from kubesnug.core.units import MIB, RESOURCES, Amount
from kubesnug.features.sizing.decisions.containers.qos import qos_class
from kubesnug.features.sizing.decisions.containers.rounding import down, exceeds

_NOISE = np.array([0.0005, MIB / 2])


class Shortfall(NamedTuple):
    """A pod that does not have its original size."""

    node: str
    asked: Amount
    requests: Amount
    use: Amount
    priority: int = 0
    daemon: bool = False
    stateful: bool = False
    in_place: bool = True  # room on its node is all that it lacks
    replaceable: bool = True

    @property
    def growth(self) -> Amount:
        return Amount(*np.subtract(self.asked, self.requests).clip(0).tolist())

    def rank(self) -> tuple[float, ...]:
        """The first come first. Cuts make room, a daemon can go nowhere else, and want of memory kills."""
        cpu, memory = np.subtract(self.use, self.requests).clip(0).tolist()
        return any(self.growth), -self.priority, not self.daemon, not self.stateful, -memory, -cpu, -self.use.memory


def to_replace(pods: Sequence[Shortfall], free: Mapping[str, Amount]) -> list[int]:
    """The positions of the pods that must go, the least important first. Those that stay then fit their nodes."""
    lack = {node: -np.array(room, float) for node, room in free.items()}
    for pod in pods:
        lack[pod.node] += pod.growth
    chosen = []
    for at in sorted(range(len(pods)), key=lambda at: (not pods[at].in_place, pods[at].rank()), reverse=True):
        pod = pods[at]
        helps = not pod.daemon and ((lack[pod.node] > _NOISE) & (np.array(pod.asked) > 0)).any()
        if pod.replaceable and (helps or not pod.in_place):
            chosen.append(at)
            lack[pod.node] -= np.add(pod.growth, pod.requests)
    return chosen


def was_killed(size: Size, asked: Size) -> bool:
    """Only a kill makes kubesnug change a memory limit."""
    return size.limits.get("memory") != asked.limits.get("memory")


def restorable(
    containers: Sequence[Container], asked: Mapping[str, Size], obstacles: Mapping[tuple[str, str], str], room: Amount
) -> tuple[dict[str, Size], list[str]]:
    """The sizes to ask for, and why they fall short of the originals. It takes all the room that it can use."""
    present = {each.name: size_of(each) for each in containers}
    asked = {**asked, **{each.name: present[each.name] for each in containers if each.role == "init"}}  # they are over
    requests, causes = {name: dict(size.requests) for name, size in present.items()}, []
    limits = {name: dict(size.limits) for name, size in present.items()}
    for name, size in present.items():
        own, cap = asked[name].limits.get("cpu", math.inf), size.limits.get("cpu", math.inf)
        if cap < own and (cause := obstacles.get((name, "cpu"))):
            causes.append(cause)
        elif cap < own:  # an offline pod's
            limits[name]["cpu"] = own if own < math.inf else max(cap, asked[name].requests.get("cpu", 0))
            causes += ["a limit cannot be removed in place"] * (own == math.inf)
    for resource, free in zip(RESOURCES, room, strict=True):
        wanted = {}
        for name, size in present.items():
            original = asked[name].requests.get(resource)
            if resource == "memory" and was_killed(size, asked[name]):
                causes.append(f"{name} was OOM-killed at its original limit, which is not set on a running container")
            if original == size.requests.get(resource):
                continue
            if original is None:
                causes.append("a request cannot be removed in place")
            elif cause := obstacles.get((name, resource)):
                causes.append(cause)
            else:
                wanted[name] = original
        growth, left = {name: amount - requests[name].get(resource, 0) for name, amount in wanted.items()}, max(free, 0)
        for name in sorted(wanted, key=growth.__getitem__):
            had = requests[name].get(resource, 0)
            if exceeds(growth[name], left):
                causes.append(f"its node has too little {resource} unrequested")
                wanted[name] = max(down(resource, had + left), had)
            requests[name][resource], left = wanted[name], max(left - (wanted[name] - had), 0)
    after = [Container(name, requests=requests[name], limits=limits[name]) for name in present]
    if qos_class(after) != qos_class(containers):
        return present, list(dict.fromkeys([*causes, "its QoS class cannot change in place"]))
    return {each.name: size_of(each) for each in after}, list(dict.fromkeys(causes))
