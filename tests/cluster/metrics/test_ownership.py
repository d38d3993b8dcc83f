import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from kubesnug.cluster.metrics.owners import Live, Owners
from kubesnug.cluster.metrics.pod_names import PodNames
from kubesnug.core.objects import Workload
from kubesnug.core.units import MIB
from tests.support.builders import make_pod
from tests.support.series import container, deployment, generated, owned, pod_name, replica_set_name
from tests.support.store import API, TIMES

EARLY, LATE = np.array_split(TIMES, [120])
WORKER = API._replace(name="api-worker")


def shop(kind, name):
    return Workload("shop", kind, name)


@pytest.mark.parametrize("recorded", ["all owners", "only pods' owners", "none"])
async def test_history_follows_a_release_and_stays_apart_from_a_similar_name(store, recorded):
    series = [
        *deployment("api", EARLY, memory=200 * MIB, release=0),
        *deployment("api", LATE, memory=300 * MIB, release=1),
        *deployment("api-worker", EARLY, memory=900 * MIB),
    ]
    dropped = {"all owners": "-", "only pods' owners": "kube_replicaset", "none": "kube_"}[recorded]
    store.add([each for each in series if not each.metric.startswith(dropped)])
    live = Live() if recorded == "all owners" else Live([make_pod(pod_name("api", 1), workload="api")], [WORKER])
    evidence = await store.evidence(live)
    assert evidence.containers[API, "app"].memory.tolist() == [200 * MIB] * 12 + [300 * MIB] * 12
    assert np.nanmax(evidence.containers[WORKER, "app"].memory) == 900 * MIB
    assert any(each.metric == "kube_pod_owner" for each in evidence.missing) == (recorded == "none")


async def test_a_deleted_neighbour_is_counted_and_given_to_nobody(store):
    store.add(container(pod_name("api"), TIMES), container(pod_name("api-worker"), EARLY, memory=900 * MIB))
    evidence = await store.evidence(Live(workloads=[API]))
    assert evidence.containers[API, "app"].memory.max() == 100 * MIB
    assert evidence.unowned_pods == (f"shop/{pod_name('api-worker')}",)


async def test_every_kind_of_owner_is_followed(store):
    chains = {
        "db-0": [("StatefulSet", "db")],
        "logs-x7k2p": [("DaemonSet", "logs")],
        "once-x7k2p": [("Job", "once"), ("<none>", "<none>")],
        "stable": [("ReplicaSet", "web-1"), ("Rollout", "web")],
        "preview": [("ReplicaSet", "web-2"), ("Rollout", "web")],
        "lone-x7k2p": [("ReplicaSet", "lone"), ("<none>", "<none>")],
        "step": [("Workflow", "etl")],
        "debug": [("<none>", "<none>")],
        "etcd-node-1": [("Node", "node-1")],
    }
    for pod, chain in chains.items():
        store.add(container(pod, TIMES), owned(pod, TIMES, *chain))
    store.add(owned("db-0", TIMES, ("<none>", "<none>")))  # orphaned for a moment
    found = {workload[1:]: each.replicas.max() for (workload, _), each in (await store.evidence()).containers.items()}
    assert found == {
        ("StatefulSet", "db"): 1,
        ("DaemonSet", "logs"): 1,
        ("Job", "once"): 1,
        ("Rollout", "web"): 2,
        ("ReplicaSet", "lone"): 1,
        ("Workflow", "etl"): 1,
        ("Pod", "debug"): 1,
        ("Pod", "etcd-node-1"): 1,
    }


async def test_an_owners_kind_is_read_in_any_letter_case(store):
    series = deployment("api", TIMES)
    lowered = [each._replace(labels={key: value.lower() for key, value in each.labels.items()}) for each in series]
    store.add(lowered)
    assert list((await store.evidence()).containers) == [(API, "app")]


async def test_live_parents_stand_in_for_unrecorded_ones(store):
    store.add(container("manual-x7k2p", EARLY), owned("manual-x7k2p", EARLY, ("Job", "manual")))
    evidence = await store.evidence(Live(parents={shop("Job", "manual"): shop("CronJob", "report")}))
    assert list(evidence.containers) == [(shop("CronJob", "report"), "app")]


KNOWN = [
    API,
    WORKER,
    shop("DaemonSet", "api-db"),
    shop("StatefulSet", "db"),
    shop("StatefulSet", "db-1"),
    shop("CronJob", "report"),
    shop("Job", "shard"),
    shop("Job", "twin"),
    shop("DaemonSet", "twin"),
]


@pytest.mark.parametrize(
    ("pod", "owner"),
    [
        ("api-7d9f8c6b54-x7k2p", "api"),
        ("api-worker-7d9f8c6b54-x7k2p", "api-worker"),
        ("api-db-x7k2p", "api-db"),
        ("api-canary-x7k2p", None),
        ("api-7d9f8c6b54-abcde", "api"),
        ("api-7d9f8c6b54-debugger", None),
        ("db-1", "db"),
        ("db-1-0", "db-1"),
        ("db-01", None),
        ("report-29981280-x7k2p", "report"),
        ("report-29981280-3-x7k2p", "report"),
        ("report-daily-29981280-x7k2p", None),
        ("shard-12-x7k2p", "shard"),
        ("twin-x7k2p", None),
    ],
)
def test_a_name_is_traced_only_by_kubernetes_rules(pod, owner):
    found = PodNames(KNOWN).of_pod("shop", pod)
    assert (found and found.name) == owner
    assert PodNames(KNOWN).of_pod("other", pod) is None


@given(
    st.from_regex(r"[a-z]([a-z0-9-]{0,70}[a-z0-9])?", fullmatch=True) | st.integers(44, 62).map("a".__mul__),
    st.integers(),
)
def test_any_deployments_pod_is_traced_also_when_its_name_was_cut(name, release):
    pod = f"{replica_set_name(name, release)}-"[:58] + generated(release)
    assert PodNames([shop("Deployment", name)]).of_pod("shop", pod) == shop("Deployment", name)
    if len(name) < 57:
        assert PodNames([shop("Deployment", f"{name}-worker")]).of_pod("shop", pod) is None


@pytest.mark.parametrize(
    ("pod", "owner"),
    [
        ("web-b4n9q", "web"),
        ("web-debug", None),
        ("pg-1", "pg"),
        ("pg-x7k2p", None),
        ("shell-2", None),
        ("rerun-b4n9q", "report"),
    ],
)
def test_a_deleted_pod_of_any_controller_goes_with_its_live_siblings_or_its_job(pod, owner):
    owners = {"web-x7k2p": shop("CloneSet", "web"), "pg-2": shop("Cluster", "pg"), "shell-1": shop("Pod", "shell-1")}
    pods = [replace(make_pod(name), workload=workload) for name, workload in owners.items()]
    found = Owners({}, Live(pods, parents={shop("Job", "rerun"): shop("CronJob", "report")})).of("shop", pod)
    assert (found and found.name) == owner
