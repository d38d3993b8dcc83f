import asyncio
import logging
from contextlib import asynccontextmanager

from kubesnug.cluster.kube.access import Access
from kubesnug.cluster.kube.client import Kube
from kubesnug.cluster.kube.kinds import NODES, PODS
from kubesnug.cluster.kube.watch import Watch, list_items
from kubesnug.cluster.tasks import until
from tests.support.control_plane import ControlPlane
from tests.support.kubelet import Kubelet
from tests.support.processes import wait_for


class Seen(list):
    def watch(self, kube, kind):
        return Watch(kube, kind, self._note("+"), self._note("-"))

    def _note(self, sign):
        return lambda item: self.append(sign + item.metadata.name)

    async def grows_to(self, length):
        await asyncio.to_thread(wait_for, lambda: len(self) >= length, f"{length} changes")


@asynccontextmanager
async def following(watch, **options):
    task = asyncio.create_task(watch.follow(**options))
    yield
    assert task.cancel()
    await asyncio.wait([task])


async def test_a_list_takes_all_pages(api, kube):
    for name in "abcde":
        api.node(name)
    nodes, _ = await list_items(kube, NODES, page_size=2)
    assert [node.metadata.name for node in nodes] == list("abcde")


async def test_a_watch_that_the_server_ends_resumes_with_nothing_lost_or_repeated(api, kube, monkeypatch):
    opened, stream, shop = [], kube.stream, api.namespace()

    def stream_after_a_change(*arguments):
        opened.append(api.pod(shop, f"gap-{len(opened)}", gated=True))
        return stream(*arguments)

    monkeypatch.setattr(kube, "stream", stream_after_a_change)
    watch = (seen := Seen()).watch(kube, PODS)
    await watch.list()
    monkeypatch.setattr(watch, "list", None)  # a second list would hide a loss
    async with following(watch, seconds=1):
        await seen.grows_to(3)
    assert seen == ["+gap-0", "+gap-1", "+gap-2"]


async def test_two_features_share_one_watch_and_it_outlives_the_first(api, kube, monkeypatch):
    opened, stream = [], kube.stream
    monkeypatch.setattr(kube, "stream", lambda *arguments: opened.append(arguments) or stream(*arguments))
    watch = (seen := Seen()).watch(kube, NODES)
    await watch.load()
    first = asyncio.create_task(watch.follow())
    async with following(watch):
        api.node("a")
        assert await until(lambda: "+a" in seen, 30)
        monkeypatch.setattr(watch, "list", None)  # a list could overwrite what the watch has since reported
        await watch.load()
        assert len(opened) == 1
        first.cancel()
        assert await until(lambda: len(opened) == 2, 30)
        api.node("b")
        assert await until(lambda: "+b" in seen, 30)
    assert not watch.current


async def test_a_pod_is_followed_however_large_until_it_finishes(api, kube):
    watch = (seen := Seen()).watch(kube, PODS)
    await watch.list()
    async with following(watch):
        large = {"name": "app", "image": "app", "args": ["x" * 1_000_000]}
        Kubelet(api).finish(api.pod(api.namespace(), "large", containers=[large], nodeName="a"))
        await seen.grows_to(2)
    assert seen == ["+large", "-large"]


async def test_after_410_what_changed_in_the_gap_is_noticed(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    with ControlPlane(tmp_path, controllers=False, scheduler=False) as plane:
        api = plane.api
        _, deleted, replaced = (api.node(name) for name in ("kept", "deleted", "replaced"))
        async with Kube(Access(kubeconfig=plane.kubeconfig)) as kube:
            watch = (seen := Seen()).watch(kube, NODES)
            await watch.list()
            seen.clear()
            api.delete(deleted)
            api.delete(replaced)
            api.node("replaced")
            plane.kill("kube-apiserver")
            async with following(watch):
                await asyncio.to_thread(wait_for, lambda: not watch.current, "the outage to be noticed")
                plane.start_api_server()
                await seen.grows_to(3)
                api.node("later")
                await seen.grows_to(4)
                assert watch.current

    assert "answered 410" in caplog.text
    assert (sorted(seen[:2]), seen[2:]) == (["-deleted", "-replaced"], ["+replaced", "+later"])
