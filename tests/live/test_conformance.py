"""The simulated cluster and the real control plane, from the same start, end with the same nodes and requests."""

import asyncio
import json
from collections import defaultdict

import msgspec
import numpy as np
import pytest

from kubesnug.app.plan.inventory import read_inventory
from kubesnug.app.settings_file import read_settings
from kubesnug.cluster.kube.access import Access
from kubesnug.cluster.kube.client import Kube
from kubesnug.core.objects import DrainedBy, InstanceType
from kubesnug.core.units import GIB, HOUR, STEP
from tests.support.autoscaler import TYPE, Autoscaler
from tests.support.builders import NOW
from tests.support.control_plane import needs_resize
from tests.support.processes import wait_for
from tests.support.simulated import Simulation
from tests.support.sizes import size
from tests.support.twins import Twins
from tests.support.variants import one_then_more

NODES = 5
SETTINGS = {
    "moveCooldown": "0s",
    "moves": {"interval": "0.2s", "settle": "1s", "repackEvery": "1s", "leastNodeAge": "0s", "cooldown": "0s"},
    "fleet": {"enabled": False, "interval": "0.2s"},
}


def deploy(twins, api, random):
    """Padded services. `guarded` has a budget that refuses, and `single` cannot have two copies."""
    replicas = {"guarded": 1, "single": 1, "web": 2} | {f"app-{at}": 1 for at in range(random.integers(2, 4))}
    for app, count in replicas.items():
        use = round(random.uniform(0.15, 0.35), 3), random.integers(2, 5) * GIB / 8
        fields = {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}} if app == "single" else {}
        twins.deploy(app, count, use, cpu=f"{random.integers(15, 20) * 100}m", memory="4Gi", fields=fields)
    spec = {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "guarded"}}}
    api.create({"kind": "PodDisruptionBudget", "metadata": {"name": "guarded"}, "spec": spec}, twins.snug.namespace)
    wait_for(lambda: len(twins.bound(twins.snug)) == sum(replicas.values()), "the pods to be bound")


def simulated_end(control_plane, use, settings, *, drains):
    async def read():
        async with Kube(Access(kubeconfig=control_plane.kubeconfig)) as kube:
            return await read_inventory(kube)

    found = asyncio.run(read())
    nodes = {
        each.name: InstanceType(each.shape, each.allocatable, each.slots, 0.0, each.labels) for each in found.nodes
    }
    pods = [msgspec.structs.replace(pod, created=NOW - HOUR, started=NOW - HOUR) for pod in found.pods]
    pods = pods if drains else [msgspec.structs.replace(pod, drained_by=DrainedBy.NONE) for pod in pods]
    simulation = Simulation(
        nodes,
        pods,
        [use[pod.workload.name] for pod in pods],
        settings,
        catalog=(),
        history=4 * HOUR,
        removal=1.0,
        budgets=found.budgets,
        strategies=found.strategies,
    ).run(STEP)
    names = [pod.workload.name for pod in pods]
    return len(simulation.cluster.nodes), by_app(zip(names, simulation.requests().tolist(), strict=True))


def by_app(requests):
    totals = defaultdict(float)
    for app, (cpu, memory) in requests:
        totals[app, "cpu"] += cpu
        totals[app, "memory"] += memory
    return dict(totals)


@needs_resize
@pytest.mark.parametrize(
    ("seed", "drains"), one_then_more((0, False), (1, True), ids=["empty nodes go", "Karpenter drains too"])
)
def test_both_end_with_the_same_nodes_and_requests(control_plane, api, metrics_api, run, tmp_path, seed, drains):
    with Twins(api, metrics_api, tmp_path / "state") as twins:
        twins.sides = (twins.snug,)
        twins.nodes(NODES, labels={TYPE: "small", "karpenter.sh/nodepool": "default"})
        deploy(twins, api, np.random.default_rng(seed))
        twins.remember()
        (file := tmp_path / "settings.yaml").write_text(json.dumps(SETTINGS))
        nodes, requests = simulated_end(control_plane, twins.use, read_settings(file), drains=drains)
        assert nodes <= 2

        def real_end():
            pods = twins.pods(twins.snug)
            return len(api.list("Node")), by_app((pod["metadata"]["labels"]["app"], size(pod)) for pod in pods)

        expected = nodes, pytest.approx(requests, rel=0.01)  # a millicore may be rounded the other way
        run(settings=SETTINGS)
        with Autoscaler(api, twins, "karpenter", []) as autoscaler:
            autoscaler.removes, autoscaler.drains = True, drains
            try:
                wait_for(lambda: real_end() == expected, "the simulated cluster's end", timeout=40)
                twins.readings(6)
            finally:
                print("real:", real_end(), "simulated:", nodes, requests)
            assert real_end() == expected
