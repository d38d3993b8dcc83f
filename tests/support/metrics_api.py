"""A stand-in for metrics-server, which needs real kubelets. Clients reach it through the real API server."""

import json
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from kubesnug.cluster.webhook.certificate import self_signed
from tests.support.processes import wait_for

GROUP, VERSION = "metrics.k8s.io", "v1beta1"
ROOT = f"/apis/{GROUP}/{VERSION}"


class MetricsApi:
    """Serves what the test sets, in cores and bytes, during a `with` block."""

    def __init__(self, api):
        self._api = api
        self._items = {"nodes": {}, "pods": {}}
        self.failing = False
        self.node_lists = 0  # how many it has been asked for

    def set_node(self, name, cpu, memory, *, age=0.0):
        self._items["nodes"][name] = {"metadata": {"name": name}, "usage": _usage(cpu, memory)}, age

    def set_pod(self, pod, cpu, memory, *, age=0.0, shares=None):
        """The pod's containers share the use equally, unless `shares` gives each one's part by name."""
        meta = {key: pod["metadata"][key] for key in ("namespace", "name")}
        names = [each["name"] for each in pod["spec"]["containers"]]
        shares = shares or dict.fromkeys(names, 1 / len(names))
        containers = [{"name": name, "usage": _usage(cpu * shares[name], memory * shares[name])} for name in names]
        self._items["pods"][meta["namespace"], meta["name"]] = {"metadata": meta, "containers": containers}, age

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.answer = self._answer
        # Each connection shakes hands in its own thread, so a frozen or slow client holds up no other.
        tls = self_signed("localhost").server_context()
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        self._entry = register(self._api, self._server.server_port)
        wait_for(lambda: self._api.session.get(self._api.url + ROOT).ok, "the API server to pass requests on")
        return self

    def __exit__(self, *_):
        self._api.delete(self._entry)
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, path):
        if path == ROOT:
            return 200, {"kind": "APIResourceList", "groupVersion": f"{GROUP}/{VERSION}", "resources": []}
        kind = path.removeprefix(f"{ROOT}/")
        if kind not in self._items:
            return 404, {}
        self.node_lists += kind == "nodes"
        if self.failing:
            return 503, {"kind": "Status", "code": 503, "message": "no kubelet answers"}
        items = [{**item, "timestamp": _ago(age), "window": "15s"} for item, age in list(self._items[kind].values())]
        return 200, {"apiVersion": f"{GROUP}/{VERSION}", "metadata": {}, "items": items}


def register(api, port):
    """Make the API server pass the metrics API's requests to this port of loopback. Returns the APIService."""
    service = {"namespace": "kube-public", "name": "metrics-server", "port": port}
    alias = {"metadata": {"name": service["name"]}, "spec": {"type": "ExternalName", "externalName": "localhost"}}
    api.call("POST", "/api/v1/namespaces/kube-public/services", alias, conflict_ok=True)
    spec = {"group": GROUP, "version": VERSION, "service": service, "insecureSkipTLSVerify": True}
    spec |= {"groupPriorityMinimum": 100, "versionPriority": 100}
    return api.create({"kind": "APIService", "metadata": {"name": f"{VERSION}.{GROUP}"}, "spec": spec})


class _Server(ThreadingHTTPServer):
    request_queue_size = 128  # the API server's health check alone opens five connections at once


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # or each reading would cost a TLS handshake
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):  # it drops the other four once one has answered
            super().handle()

    def do_GET(self):
        status, answer = self.server.answer(self.path.partition("?")[0])
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _usage(cpu, memory):
    return {"cpu": f"{round(cpu * 1e9)}n", "memory": f"{round(memory / 1024)}Ki"}


def _ago(seconds):
    return (datetime.now(UTC) - timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")
