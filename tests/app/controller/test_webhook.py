import base64
import io
import json
import ssl

import aiohttp
import pytest

from kubesnug.app.controller.webhook import LARGEST_BODY, answer, serving
from kubesnug.cluster.webhook.admission import Admission, Mutation
from kubesnug.cluster.webhook.certificate import self_signed
from kubesnug.cluster.webhook.endpoint import webhook_endpoint
from kubesnug.core.errors import InputError
from tests.support import manifests
from tests.support.manifests import GATE
from tests.support.processes import free_port

OTHER = {"name": "example.com/queue"}


def review(pod, **request):
    return json.dumps({"request": {"uid": "7", "namespace": "shop", "operation": "CREATE", "object": pod, **request}})


def patch_for(pod, gating=True, admission=None, **request):
    response = json.loads(answer(review(pod, **request).encode(), admission or Admission(), gating=gating))["response"]
    assert (response["uid"], response["allowed"]) == ("7", True)
    return json.loads(base64.b64decode(response["patch"])) if "patch" in response else None


def test_only_the_gate_is_added_and_only_once():
    newer = manifests.pod("web", fieldFromTheFuture={"a": 1}, metadata={"creationTimestamp": None})
    assert patch_for(newer) == [{"op": "add", "path": "/spec/schedulingGates", "value": [GATE]}]
    queued = manifests.pod("web", schedulingGates=[OTHER])
    assert patch_for(queued) == [{"op": "add", "path": "/spec/schedulingGates/-", "value": GATE}]
    assert patch_for(manifests.pod("web", gated=True)) is None


@pytest.mark.parametrize(
    "broken",
    [lambda _: 1 / 0, lambda _: None, lambda _: Mutation([{"value": object()}]), lambda _: Mutation(gates=[7])],
)
def test_a_hook_that_fails_loses_neither_the_others_patches_nor_the_gate(broken):
    admission, label = Admission(), {"op": "add", "path": "/metadata/labels/a", "value": "b"}
    admission.pods |= {"first": lambda _: Mutation([label]), "broken": broken}
    admission.pods["last"] = lambda _: Mutation(gates=[OTHER["name"]])
    gates = {"op": "add", "path": "/spec/schedulingGates", "value": [OTHER, GATE]}
    assert patch_for(manifests.pod("web"), admission=admission) == [label, gates]


def test_the_gate_is_taken_back_when_a_later_webhook_has_named_a_node():
    pod = manifests.pod("web", schedulingGates=[OTHER, GATE], nodeName="a")
    assert patch_for(pod, gating=False) == [{"op": "remove", "path": "/spec/schedulingGates/1"}]


@pytest.mark.parametrize(
    ("pod", "options"),
    [
        (manifests.pod("web"), {"gating": False}),
        (manifests.pod("web"), {"namespace": "kube-system"}),
        (manifests.pod("web"), {"operation": "UPDATE"}),
        (manifests.pod("web"), {"subResource": "binding"}),
        (manifests.pod("web", metadata={"annotations": {"kubernetes.io/config.mirror": ""}}), {}),
        (manifests.pod("web", containers=7), {}),
        (None, {}),
    ],
)
def test_anything_else_is_allowed_unchanged(pod, options):
    assert patch_for(pod, **options) is None


async def test_the_server_refuses_what_is_no_review_and_shows_its_health():
    certificate, port, healthy = self_signed("127.0.0.1"), free_port(), [True]
    trust = ssl.create_default_context(cadata=certificate.pem.decode())
    async with (
        serving("127.0.0.1", port, certificate.server_context(), Admission(), lambda: healthy[0]),
        aiohttp.ClientSession(f"https://127.0.0.1:{port}", connector=aiohttp.TCPConnector(ssl=trust)) as session,
    ):

        async def status(path, body=None):
            async with session.request("POST" if body else "GET", path, data=body and io.BytesIO(body)) as response:
                return response.status

        bodies = review(None).encode(), b"{}", b"\xff", b'{"a":' + b"[" * 100_000, b" " * (LARGEST_BODY + 1)
        assert [await status("/any/path", body) for body in bodies] == [200, 400, 400, 400, 413]
        assert await status("/readyz") == 200
        healthy[0] = False
        assert (await status("/readyz"), await status("/healthz")) == (503, 200)

        with pytest.raises(InputError, match=f"--listen: cannot listen on 127.0.0.1:{port}"):
            await serving("127.0.0.1", port, certificate.server_context(), Admission(), bool).__aenter__()


def test_a_loopback_url_implies_where_to_listen_and_a_service_names_the_certificate():
    assert webhook_endpoint(None, "https://localhost:9443/mutate", None)[:2] == ("localhost", 9443)
    host, port, target = webhook_endpoint("[::1]:8443", None, "platform/kubesnug")
    assert (host, port, target.host) == ("::1", 8443, "kubesnug.platform.svc")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("8443", None, None), "is not HOST:PORT"),
        (("localhost:99999", None, None), "is not HOST:PORT"),
        ((None, "http://localhost", None), "must be https"),
        ((None, "https://localhost:port", None), "must be https"),
        ((None, "https://kubesnug.test", None), "--listen: is needed"),
        ((None, None, "kubesnug"), "is not NAMESPACE/NAME"),
        ((None, "https://localhost", "a/b"), "not both"),
    ],
)
def test_a_wrong_address_is_explained(options, message):
    with pytest.raises(InputError, match=message):
        webhook_endpoint(*options)
