import asyncio

import pytest

from kubesnug.adapters.kube import writes
from kubesnug.adapters.kube.access import Access
from kubesnug.adapters.kube.client import ApiError, Kube
from kubesnug.adapters.kube.kinds import NODES
from kubesnug.adapters.kube.schema import Meta
from kubesnug.adapters.kube.sizes.originals import ensure_seal
from kubesnug.adapters.kube.watch import Watch
from kubesnug.drivers.control.gate.executor import Executor
from kubesnug.drivers.control.state.mirror import Mirror
from kubesnug.model.actions import Place, Release
from kubesnug.model.columns import NOWHERE
from kubesnug.model.reasons import Reason, Why
from kubesnug.model.sizes import Entry, Record, Size
from kubesnug.model.units import GIB, Amount
from tests.support import manifests
from tests.support.processes import wait_for


@pytest.fixture
async def mirror(api, kube):
    api.node("a")
    api.node("b")
    mirror = Mirror(kube)
    await mirror.load()
    following = asyncio.create_task(mirror.follow())
    yield mirror
    assert following.cancel()
    await asyncio.wait([following])


async def until(condition):
    await asyncio.to_thread(wait_for, condition)


async def gated_pod(api, mirror, **fields):
    pod = api.pod(api.namespace(enrolled=True), "web", gated=True, **fields)
    await until(lambda: pod["metadata"]["uid"] in mirror.cluster.pods.rows)
    return pod, pod["metadata"]["uid"]


def counted_on(mirror, uid):
    node = mirror.cluster.pods.node[mirror.cluster.pods.rows[uid]]
    return None if node == NOWHERE else mirror.cluster.nodes[node].name


async def test_a_booking_outlives_older_events_and_yields_to_where_the_pod_lands(api, kube, mirror):
    pod, uid = await gated_pod(api, mirror, nodeSelector={"kubernetes.io/hostname": "b"})
    api.patch(pod, {"metadata": {"labels": {"event": "stale"}}})
    work = Executor(kube, mirror, dry_run=False).begin(Place(uid, "a", Why(Reason.NOMINATED)))
    await until(lambda: mirror.pods[uid].metadata.labels)
    assert counted_on(mirror, uid) == "a"

    assert await work
    await until(lambda: counted_on(mirror, uid) == "b")
    assert mirror.cluster.nodes.pod_count.sum() == 1


async def test_a_listener_that_fails_stops_no_other_and_is_told_again(api, mirror):
    broken, first, second = [True], set(), set()
    mirror.listeners += [lambda uid: 1 / 0 if broken else first.add(uid), second.add]
    _, uid = await gated_pod(api, mirror)
    assert (uid in first, uid in second, mirror.current) == (False, True, True)
    broken.clear()
    await until(lambda: uid in first)


async def test_a_watch_goes_past_an_object_that_fails_and_comes_back_to_it(api, kube):
    broken, seen = {"a"}, set()
    watch = Watch(kube, NODES, lambda node: 1 / 0 if node.metadata.name in broken else seen.add(node.metadata.name), id)
    api.node("a")
    following = asyncio.create_task(watch.follow())
    api.node("b")
    await until(lambda: "b" in seen)
    assert (seen, watch.current) == ({"b"}, True)
    broken.clear()
    await until(lambda: "a" in seen)
    following.cancel()
    await asyncio.wait([following])


async def test_only_who_may_read_the_seal_believes_a_record_and_only_a_sealed_one(control_plane, api, kube, shop):
    given = Size({"cpu": 0.1, "memory": GIB / 8}, {})
    record = Record(version=1, containers={"app": Entry(Size({"cpu": 2, "memory": GIB}, {}), given, given)}, at=0)
    sealed = (await ensure_seal(kube, "kube-system")).annotations(Meta("genuine", namespace=shop), record)
    for name in ("genuine", "copy"):
        api.pod(shop, name, metadata={"annotations": sealed})
    kinds = [("", "namespaces nodes pods persistentvolumes persistentvolumeclaims"), ("apps", "*"), ("batch", "*")]
    api.grant("reader", *((group, names, "list") for group, names in kinds))

    async def asked(client):
        await (mirror := Mirror(client)).load()
        return {pod.name: pod.asked for _, pod in mirror.cluster.pods}

    assert await asked(kube) == {"genuine": (2, GIB), "copy": None}
    await until(lambda: api.session.get(f"{api.url}/api/v1/pods", headers={"Impersonate-User": "reader"}).ok)
    async with Kube(Access(kubeconfig=control_plane.kubeconfig, as_user="reader")) as reader:
        assert await asked(reader) == {"genuine": None, "copy": None}


@pytest.mark.parametrize(
    "owner", [manifests.job("web"), manifests.controller("ReplicaSet", "web"), manifests.pod("web")]
)
async def test_a_pod_cannot_name_an_owner_in_another_namespace(api, mirror, shop, elsewhere, owner):
    # The garbage collector leaves a pod alone whose owner is of an API that it does not know.
    claim = manifests.owned_by(api.create(owner, shop) | {"apiVersion": "example.com/v1"})
    claim["ownerReferences"][0]["controller"] = False  # or the owner's controller would disown it
    around = mirror.around
    await until(lambda: {"Job": around.jobs, "ReplicaSet": around.replica_sets, "Pod": mirror.pods}[owner["kind"]])
    uids = [api.pod(namespace, "claimant", metadata=claim)["metadata"]["uid"] for namespace in (shop, elsewhere)]
    await until(lambda: all(uid in mirror.pods for uid in uids))
    assert [bool(mirror.pods[uid].metadata.owner_references) for uid in uids] == [True, False]


async def test_a_failed_placement_frees_its_room(control_plane, api, mirror):
    _, uid = await gated_pod(api, mirror)
    async with Kube(Access(kubeconfig=control_plane.kubeconfig, as_user="carol")) as powerless:
        assert not await Executor(powerless, mirror, dry_run=False).begin(Place(uid, "a", Why(Reason.NOMINATED)))
    assert counted_on(mirror, uid) is None


async def test_without_sizing_a_pod_is_released_at_the_size_that_it_has(api, kube, mirror):
    pod, uid = await gated_pod(api, mirror)
    overdue = Release(uid, Why(Reason.DEADLINE_PASSED), Amount(1, GIB))
    assert await Executor(kube, mirror, dry_run=False).begin(overdue)
    assert (manifests.gates(after := api.get(pod)), after["spec"]["containers"]) == ([], pod["spec"]["containers"])


async def test_no_write_reaches_a_successor_of_the_same_name(api, kube, mirror):
    pod, uid = await gated_pod(api, mirror)
    old = mirror.pods[uid].metadata
    api.delete(pod)
    successor = api.pod(old.namespace, old.name, gated=True)
    for write in (writes.nominate(kube, old, "a"), writes.lift_gate(kube, old)):
        with pytest.raises(ApiError):
            await write
    assert api.get(successor) == successor


async def test_pods_follow_changes_to_their_namespace_and_volumes(api, mirror):
    pod, uid = await gated_pod(api, mirror, volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}])
    pods, namespace = mirror.cluster.pods, pod["metadata"]["namespace"]
    await until(lambda: pods[pods.rows[uid]].managed)

    manifests.bound_volume(api, namespace, "data", manifests.node_terms("disk", "Exists"))
    api.patch({"kind": "Namespace", "metadata": {"name": namespace}}, {"metadata": {"labels": None}})
    await until(lambda: not pods[pods.rows[uid]].managed and not pods[pods.rows[uid]].constraints.unjudged)


async def test_a_deleted_pod_is_counted_until_its_kubelet_lets_it_go(api, mirror, request):
    pod = api.pod(api.namespace(), "web", nodeName="a")
    api.delete(pod, graceful=True)
    await until(lambda: any(each.terminating for _, each in list(mirror.cluster.pods)))
    assert counted_on(mirror, pod["metadata"]["uid"]) == "a"

    request.getfixturevalue("kubelet")
    await until(lambda: not mirror.pods)
    assert not mirror.cluster.nodes.requested.any()
