"""Another product's admission webhook, on loopback."""

import base64
import json

from aiohttp import web

from kubesnug.cluster.webhook.certificate import self_signed
from tests.support.faults import Looping
from tests.support.processes import free_port


class OtherWebhook(Looping):
    """It is asked about each creation of `resource`. `judge` returns a JSON Patch for a request, or None to refuse."""

    def __init__(self, api, resource, judge):
        self._judge, self._port, self._certificate = judge, free_port(), self_signed("127.0.0.1")
        hook = {
            "name": "other.example.com",
            "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": [resource]}],
            "clientConfig": {"url": f"https://127.0.0.1:{self._port}", "caBundle": _encoded(self._certificate.pem)},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        api.create({"kind": "MutatingWebhookConfiguration", "metadata": {"name": "other"}, "webhooks": [hook]})

    async def _start(self):
        self._runner = web.ServerRunner(web.Server(self._handle), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, ssl_context=self._certificate.server_context()).start()

    async def _stop(self):
        await self._runner.cleanup()

    async def _handle(self, asked):
        review = await asked.json()
        patch = self._judge(request := review.pop("request"))
        response = {"uid": request["uid"], "allowed": patch is not None}
        if patch:
            response |= {"patchType": "JSONPatch", "patch": _encoded(json.dumps(patch).encode())}
        return web.json_response(review | {"response": response})


def _encoded(data):
    return base64.b64encode(data).decode()
