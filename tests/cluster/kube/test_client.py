"""A bare HTTP server gives the answers that a sound API server cannot be made to give on demand."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from kubesnug.cluster.kube.access import Access
from kubesnug.cluster.kube.client import ATTEMPTS, ApiError, Kube
from kubesnug.cluster.kube.kinds import NODES
from kubesnug.cluster.kube.watch import list_items
from kubesnug.core.errors import ServiceError
from tests.support.processes import free_port


def client_for(url, folder, **options):
    (file := folder / "config").write_text(json.dumps({"clusters": [{"name": "a", "cluster": {"server": url}}]}))
    return Kube(Access(kubeconfig=file, cluster="a", **options))


@asynccontextmanager
async def answering(folder, *answers, **options):
    """Give these answers in turn; None never comes."""
    left = list(answers)

    async def handle(_):
        answer = left.pop(0)
        return await asyncio.sleep(0.5, web.Response()) if answer is None else answer

    async with RawTestServer(handle) as server, client_for(str(server.make_url("")), folder, **options) as kube:
        yield kube
    assert not left


def busy(status=429):
    return web.Response(status=status, headers={"Retry-After": "0"}, text="Too many requests")


async def test_it_asks_again_when_told_to_but_not_for_ever(tmp_path):
    async with answering(tmp_path, busy(), busy(503), web.Response(text="7")) as kube:
        assert await kube.get("/version", int) == 7
    async with answering(tmp_path, *(busy() for _ in range(ATTEMPTS))) as kube:
        with pytest.raises(ApiError, match="429 to GET /version: Too many requests"):
            await kube.get("/version", int)


async def test_an_eviction_is_asked_for_again_after_overload_but_not_after_a_budgets_refusal(tmp_path):
    refusal = {"message": "it would violate the budget", "details": {"causes": [{"reason": "DisruptionBudget"}]}}
    async with answering(tmp_path, busy(), web.json_response(refusal, status=429)) as kube:
        with pytest.raises(ApiError, match="violate the budget"):
            await kube.send("POST", "/api/v1/namespaces/shop/pods/web/eviction", {})


async def test_a_write_is_not_tried_again_once_leadership_has_ended(tmp_path):
    async with answering(tmp_path, busy(), web.Response(text="7")) as kube:
        kube.may_write = iter([True, False]).__next__
        with pytest.raises(ServiceError, match="does not lead"):
            await kube.send("DELETE", "/api/v1/nodes/a")
        assert await kube.get("/version", int) == 7


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (None, "did not answer GET /version in time"),
        ({"text": "<html>Sign in</html>"}, "not what Kubernetes sends"),
        ({"status": 502, "text": "bad\x1b[2Jgateway"}, r"502 to GET /version: bad.\[2Jgateway"),
    ],
)
async def test_an_unusable_answer_is_explained(tmp_path, answer, message):
    async with answering(tmp_path, answer and web.Response(**answer), request_timeout=30 if answer else 0.1) as kube:
        with pytest.raises(ServiceError, match=message):
            await kube.get("/version", int)


async def test_an_unreachable_server_is_named(tmp_path):
    url = f"http://127.0.0.1:{free_port()}"
    async with client_for(url, tmp_path) as kube:
        with pytest.raises(ServiceError, match=f"cannot reach Kubernetes at {url}"):
            await kube.get("/version", int)


async def test_a_list_starts_over_when_its_pages_expire_and_skips_a_malformed_item(tmp_path):
    def page(*names, token=""):
        return web.json_response({"metadata": {"continue": token}, "items": [{"metadata": {"name": n}} for n in names]})

    async with answering(tmp_path, page("old", token="more"), web.Response(status=410), page("a", 7, "b")) as kube:
        nodes, _ = await list_items(kube, NODES)
    assert [node.metadata.name for node in nodes] == ["a", "b"]


async def test_a_refusal_says_who_may_not_do_what(control_plane):
    async with Kube(Access(kubeconfig=control_plane.kubeconfig, as_user="carol")) as kube:
        with pytest.raises(ApiError, match='User "carol" cannot list resource "nodes"'):
            await list_items(kube, NODES)
