"""The whole loop on the typical cluster and on random ones, which kube-scheduler's rules have laid out."""

from collections import Counter, defaultdict
from functools import cache
from zlib import crc32

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from kubesnug.app.settings import AllSettings
from kubesnug.cluster.kube.convert import to_pod
from kubesnug.cluster.kube.listers import Listers
from kubesnug.cluster.kube.schema import KubePod
from kubesnug.cluster.simulated.disruption import DisruptionBudget, ReplacementStrategy
from kubesnug.core.actions import AddNode, Move, RemoveNode
from kubesnug.core.constraints import NodeTerm, Requirement
from kubesnug.core.objects import DrainedBy, InstanceType, SoftPin
from kubesnug.core.units import DAY, HOUR, MIB, MINUTE, Amount
from tests.support.builders import NOW
from tests.support.simulated import Simulation
from tests.support.typical_cluster import SYSTEM, WORKERS, ZONE, ZONES, TypicalCluster, other_shape, shuffled

SHAPES = [InstanceType("m6i.2xlarge", Amount(7.5, 30000 * MIB), 54, 0.384, {ZONE: zone}) for zone in ZONES]


def replicas_of(app):
    stateful = app.kind == "StatefulSet"
    owner = {"kind": app.kind if stateful else "ReplicaSet", "name": app.name + "-abc" * (not stateful)}
    labels = {"app": app.name} | ({} if stateful else {"pod-template-hash": "abc"})
    spec = TypicalCluster(None, apps=[app]).pod_spec(app)
    spec["volumes"] = [each for each in spec["volumes"] if "persistentVolumeClaim" not in each]
    for at in range(app.replicas):
        meta = {"namespace": app.namespace, "name": f"{app.name}-{at}", "uid": f"{app.namespace}-{app.name}-{at}"}
        meta |= {"labels": labels, "ownerReferences": [owner | {"uid": "owner", "controller": True}]}
        pod = to_pod(msgspec.convert({"metadata": meta, "spec": spec}, KubePod), Listers())
        if app.has("volume"):
            zone = NodeTerm((Requirement(ZONE, "In", (ZONES[(at + crc32(app.name.encode())) % 3],)),))
            pod = replace(pod, constraints=replace(pod.constraints, volume_affinity=((zone,),)))
        if app.has("recreate"):
            pod = replace(pod, pinned=str(SoftPin.SINGLE_WRITER), soft_pins=(SoftPin.SINGLE_WRITER,))
        # So that every node that goes was emptied by kubesnug.
        yield replace(pod, managed=app.namespace != SYSTEM, drained_by=DrainedBy.NONE)


class Enrolled(Simulation):
    def __init__(self, apps, workers, **moves):
        apps = [app for app in apps if app.replicas and not app.has("gpu")]
        self.apps = [app for app in apps for _ in range(app.replicas)]
        pods = [pod for app in apps for pod in replicas_of(app)]
        budgets = [
            DisruptionBudget(app.namespace, app.name, (Requirement("app", "In", (app.name,)),), *limits)
            for app in apps
            for trait, limits in (("min-available", (1, None)), ("budget", (None, 1)))
            if app.has(trait)
        ]
        strategies = {
            pod.workload: ReplacementStrategy(False) for pod in pods if SoftPin.SINGLE_WRITER in pod.soft_pins
        }
        super().__init__(
            {f"node-{at}": SHAPES[at % 3] for at in range(workers)},
            pods,
            [np.sum(list(app.use.values()), axis=0) for app in self.apps],
            msgspec.convert({"moves": moves}, AllSettings),
            catalog=SHAPES,
            history=DAY,
            budgets=budgets,
            strategies=strategies,
        )
        simulated, self.moves = self.simulated, []
        simulated.now = NOW - DAY
        for replica in range(len(pods)):
            simulated.release(simulated.start(replica))
            simulated.schedule()
        simulated.created.clear()
        simulated.advance(NOW)
        assert simulated.ready.all()
        self.spread_before, record = self.spread(), simulated.on_action
        simulated.on_action = lambda action: (record(action), isinstance(action, Move) and self.check(action))

    def spread(self):
        """The nodes of each app's replicas."""
        found = defaultdict(list)
        for app, node in zip(self.apps, self.simulated.hosts().tolist(), strict=True):
            found[app].append(self.cluster.nodes[node])
        return found

    def check(self, move):
        simulated, nodes = self.simulated, self.cluster.nodes
        replica = simulated.states[self.cluster.pods.rows[move.pod]].replica
        app, zone_of = self.apps[replica], lambda name: nodes[nodes.rows[name]].labels[ZONE]
        self.moves.append((replica, move))
        assert all(simulated.ready[each] for each in simulated.siblings[replica])
        if app.has("volume"):
            assert zone_of(move.node) == zone_of(move.source)
        if app.has("zones") and app.replicas > 1:
            counts = Counter(dict.fromkeys((node.labels[ZONE] for _, node in nodes), 0))
            counts.update(node.labels[ZONE] for node in self.spread()[app])
            counts[zone_of(move.source)] -= 1
            assert counts[zone_of(move.node)] == min(counts.values())


@cache
def settled(seed, *, typical, both=False):
    shape = (shuffled(seed), WORKERS) if typical else other_shape(seed)
    return Enrolled(*shape, allowDowntime=both, kubeSystem=both).run(2 * HOUR), shape[1]


@pytest.mark.parametrize("both", [False, True], ids=["defaults", "both settings"])
@pytest.mark.parametrize(("seed", "typical"), [(0, True), (1, True), *((seed, False) for seed in range(4))])
def test_every_move_is_valid_when_made_frees_its_node_and_is_the_pods_only_one(seed, typical, both):
    cluster, _ = settled(seed, typical=typical, both=both)
    assert max(Counter(replica for replica, _ in cluster.moves).values()) == 1
    assert {move.source for _, move in cluster.moves}.isdisjoint(cluster.cluster.nodes.rows)
    assert not cluster.times_of(AddNode)
    for app, nodes in cluster.spread().items():
        before = {node.name for node in cluster.spread_before[app]}
        assert len({node.name for node in nodes}) >= min(len(before), 2), app.name


@pytest.mark.parametrize("seed", range(2))
def test_with_both_settings_the_typical_cluster_loses_most_nodes_within_a_quarter_of_an_hour(seed):
    cluster, workers = settled(seed, typical=True, both=True)
    removed = np.array(cluster.times_of(RemoveNode))
    assert (removed <= 15 * MINUTE + cluster.settings.fleet.removal).sum() >= 0.6 * workers


def test_with_repacking_off_ordinary_releases_empty_the_nodes_that_will_not_stay():
    apps = [app for app in shuffled(0) if app.namespace != SYSTEM and not app.has("volume")]
    cluster = Enrolled(apps, WORKERS, repack=False).run(HOUR)
    for replica in range(len(cluster.apps)):
        cluster.simulated.roll_out(replica)
        cluster.run(MINUTE)
    assert (len(cluster.run(HOUR).cluster.nodes) <= 4, cluster.moves) == (True, [])
    assert all(len({node.name for node in nodes}) > 1 for app, nodes in cluster.spread().items() if app.replicas > 1)
