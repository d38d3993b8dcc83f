import asyncio

from kubesnug.app.controller.webhook import serving
from kubesnug.cluster.webhook import registration as doorway_module
from kubesnug.cluster.webhook.admission import Admission
from kubesnug.cluster.webhook.endpoint import webhook_endpoint
from kubesnug.cluster.webhook.registration import WebhookRegistration
from tests.support.controller import would_be_gated
from tests.support.processes import free_port, wait_for


async def test_a_registration_behind_a_service_works_and_comes_back_when_deleted(api, kube, shop, monkeypatch):
    port, home = free_port(), api.namespace()
    alias = {"type": "ExternalName", "externalName": "localhost"}
    api.create({"kind": "Service", "metadata": {"name": "kubesnug"}, "spec": alias}, home)
    registration = WebhookRegistration(kube, webhook_endpoint(f"127.0.0.1:{port}", None, f"{home}/kubesnug:{port}"))
    async with serving("127.0.0.1", port, registration.certificate.server_context(), Admission(), lambda: True):
        await registration.register()
        wait_for(lambda: would_be_gated(api, shop), "the webhook's first call")

    # One more change drops whatever the API server has cached under that name. Then the writes stop.
    (made,) = api.list("MutatingWebhookConfiguration")
    await registration.register()
    (first,) = api.list("MutatingWebhookConfiguration")
    assert first["metadata"]["resourceVersion"] != made["metadata"]["resourceVersion"]
    await registration.register()
    assert api.list("MutatingWebhookConfiguration") == [first]

    api.delete(first)
    monkeypatch.setattr(doorway_module, "REGISTER_EVERY", 0.05)
    staying = asyncio.create_task(registration.stay_registered())
    restored = await asyncio.to_thread(wait_for, lambda: api.get(first))
    staying.cancel()
    assert restored["webhooks"] == first["webhooks"]
