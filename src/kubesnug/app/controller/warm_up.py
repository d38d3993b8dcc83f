"""Compiles or loads the kernels that placement and relief use, so that no pod waits for that."""

import numpy as np
from msgspec.structs import replace

from kubesnug.core.cluster import Cluster
from kubesnug.core.constraints import UNCONSTRAINED, Constraints, HostPort, PodTerm, Requirement, Spread
from kubesnug.core.objects import Container, Node, Pod, Workload
from kubesnug.core.settings import Settings
from kubesnug.core.snapshot import Snapshot
from kubesnug.core.units import DAY, GIB, Amount
from kubesnug.features.moves.decisions.relief import relieve
from kubesnug.features.nodes.decisions.fleet import Fleet
from kubesnug.features.placement.decisions.admission import admit
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.sizing.decisions.requests import due_requests, sizes

_LABELS = {"app": "one"}
_SELECTOR = (Requirement("app", "In", ("one", "two")),)
_EVERY_KIND = Constraints(
    node_selector=_SELECTOR,
    affinity=(PodTerm("app", _SELECTOR, ("warm",)),),
    anti_affinity=(PodTerm("zone", _SELECTOR, ("warm",)),),
    spread=(Spread("app", _SELECTOR), Spread("app", _SELECTOR, required=False)),
    host_ports=(HostPort(80),),
    preferred_pods=(PodTerm("app", _SELECTOR, ("warm",), weight=1),),
)


def warm_up(settings: Settings) -> None:
    cluster, now = Cluster(), float(DAY)
    room = Amount(8.0, 32.0 * GIB)
    nodes = [cluster.put_node(Node(name=name, allocatable=room, extended={"gpu": 8}, labels=_LABELS)) for name in "ab"]
    running = cluster.put_pod(_pod("running", 0.1, node="a"), now)
    cluster.usage.record_nodes(now, np.array(nodes), np.full((len(nodes), 2), 0.1))
    cluster.usage.record_pods(now, np.array([running]), np.full((1, 2), 0.1))
    overloaded = cluster.put_node(Node(name="overloaded", allocatable=Amount(0.1, GIB)))
    for name in "xy":
        cluster.put_pod(_pod(name, 1.0, node="overloaded"), now)
    cluster.usage.record_nodes(now, np.array([overloaded]), np.full((1, 2), 0.1))
    snapshot = Snapshot(cluster, settings)
    snapshot.observe(now)
    waiting = _pod("plain", 0.1), _pod("choosy", 0.1, _EVERY_KIND), _pod("too large", 99.0)
    for pod in (*waiting, replace(_pod("offline", 0.1), colocated=True)):
        row = cluster.put_pod(pod, now)
        admit(Placer(snapshot, now), row)
    Placer(snapshot, now).room.lasting(cluster.nodes.live)
    due_requests(cluster, sizes(snapshot, now), now)
    relieve(Placer(snapshot, now), Fleet((), settings))


def _pod(name: str, cpu: float, constraints: Constraints = UNCONSTRAINED, node: str | None = None) -> Pod:
    return Pod(
        uid=name,
        name=name,
        workload=Workload("warm", "Pod", name),
        containers=(Container("app", "image", requests={"cpu": cpu, "gpu": 1}),),
        labels=_LABELS,
        constraints=constraints,
        node=node,
        created=DAY,
        started=0.0 if node else None,
    )
