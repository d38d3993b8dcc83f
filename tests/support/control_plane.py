"""A real etcd, kube-apiserver, kube-controller-manager and kube-scheduler on loopback."""

import json
import os
import secrets
import subprocess
from pathlib import Path

import pytest
import requests

from kubesnug.cluster.webhook.certificate import self_signed
from tests.support.binaries import binary, kubernetes_before
from tests.support.kube_api import KubeApi
from tests.support.processes import Child, free_port

# Besides "admin", who may do anything. These may do nothing until a test grants it.
PLAIN_USERS = ("alice", "bob")
FEATURE_GATES = os.environ.get("KUBESNUG_TEST_FEATURE_GATES")
RESIZES = not kubernetes_before("1.33")
needs_resize = pytest.mark.skipif(not RESIZES, reason="pods/resize is on from Kubernetes 1.33")


class ControlPlane:
    """Use it in a `with` block. Nodes need no heartbeat, as the controller that would miss it is off."""

    def __init__(self, folder: Path, *, controllers=True, scheduler=True):
        self.folder = folder
        self.port, self._etcd_port, self._scheduler_port = free_port(), free_port(), free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.tokens = {user: secrets.token_hex(16) for user in ("admin", *PLAIN_USERS)}
        self.certificate, self._key = folder / "tls.crt", folder / "tls.key"
        self.kubeconfig = folder / "kubeconfig"
        self.api = KubeApi(self.url, self.certificate, self.tokens["admin"])
        self._wanted = controllers, scheduler
        self._children = {}

    def __enter__(self):
        controllers, scheduler = self._wanted
        self._write_credentials()
        try:
            self._start_etcd()
            self.start_api_server()
            if controllers:
                self._start_controllers()
            if scheduler:
                self.start_scheduler()
            if controllers:
                self._children["kube-controller-manager"].wait_for(
                    lambda: self.api.list("ServiceAccount", "default"), "its first ServiceAccount"
                )
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.api.watch.close()
        for name in reversed(list(self._children)):
            self.kill(name)

    def kill(self, program):
        self._children.pop(program).kill()

    def write_kubeconfig(self, path: Path, *, user=None, cluster=None) -> Path:
        """A kubeconfig for this control plane: the admin's, unless `user` replaces it. `cluster` adds fields."""
        cluster = {"server": self.url, "certificate-authority": str(self.certificate), **(cluster or {})}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user or {"token": self.tokens["admin"]}}],
        }
        path.write_text(json.dumps(config))
        return path

    def kubeconfig_of(self, namespace, service_account) -> Path:
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token"
        token = self.api.call("POST", path, {"spec": {"expirationSeconds": 24 * 3600}})["status"]["token"]
        return self.write_kubeconfig(self.folder / f"{namespace}.{service_account}.kubeconfig", user={"token": token})

    def kubectl(self, *arguments) -> str:
        command = [binary("kubectl"), "--kubeconfig", self.kubeconfig, "--cache-dir", self.folder / "kubectl"]
        return subprocess.run([*command, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout

    def start_api_server(self):
        server = self._start(
            "kube-apiserver",
            *self._serving(self.port),
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={self._key}",
            f"--service-account-signing-key-file={self._key}",
            f"--service-account-issuer={self.url}",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--disable-admission-plugins=TaintNodesByCondition,ServiceAccount",
        )
        server.wait_for(lambda: self._text(f"{self.url}/readyz"), timeout=120)

    def start_scheduler(self, **settings):
        """`settings` are fields of a KubeSchedulerConfiguration."""
        config = self.folder / "scheduler.json"
        fields = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 5000, "burst": 5000},
        }
        config.write_text(json.dumps(fields | settings))
        # Only /readyz waits for its caches.
        probe = "/healthz" if kubernetes_before("1.31") else "/readyz"
        scheduler = self._start(
            "kube-scheduler",
            *self._serving(self._scheduler_port),
            f"--config={config}",
            f"--authorization-always-allow-paths=/metrics,{probe}",
            "--authentication-skip-lookup",
        )
        scheduler.wait_for(lambda: self._text(f"https://127.0.0.1:{self._scheduler_port}{probe}"))

    def scheduler_metrics(self) -> str:
        return self._text(f"https://127.0.0.1:{self._scheduler_port}/metrics")

    def _start_etcd(self):
        clients, peers = f"http://127.0.0.1:{self._etcd_port}", f"http://127.0.0.1:{free_port()}"
        etcd = self._start(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            "--unsafe-no-fsync",
            f"--initial-cluster=default={peers}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
        )
        etcd.wait_for(lambda: self._text(f"{clients}/health"))

    def _start_controllers(self):
        self._start(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            "--controllers=*,-nodelifecycle,-namespace",  # `KubeApi.clean` empties namespaces with far fewer requests
            "--pvclaimbinder-sync-period=1s",
            "--kube-api-qps=1000",
            "--kube-api-burst=1000",
            f"--service-account-private-key-file={self._key}",
            f"--root-ca-file={self.certificate}",
            f"--flex-volume-plugin-dir={self.folder / 'flex'}",
        )

    def _start(self, program, *arguments):
        if FEATURE_GATES and program != "etcd":
            arguments += (f"--feature-gates={FEATURE_GATES}",)
        thrifty = os.environ | {"GOGC": "400"}  # with CPU, which the tests lack sooner than memory
        if "PYTEST_CURRENT_TEST" in os.environ:
            thrifty["GOMAXPROCS"] = "1"  # idle threads would spin while the other tests wait for a core
        child = Child([binary(program), *arguments], self.folder / f"{program}.log", env=thrifty)
        self._children[program] = child
        return child

    def _serving(self, port):
        files = f"--tls-cert-file={self.certificate}", f"--tls-private-key-file={self._key}"
        return "--bind-address=127.0.0.1", f"--secure-port={port}", *files

    def _write_credentials(self):
        made = self_signed("127.0.0.1", "kubernetes.test")
        self.certificate.write_bytes(made.pem)
        self._key.write_bytes(made.key)
        lines = [f"{self.tokens[user]},{user},{user}" for user in PLAIN_USERS]
        (self.folder / "tokens.csv").write_text("\n".join([f"{self.tokens['admin']},admin,1,system:masters", *lines]))
        self.write_kubeconfig(self.kubeconfig)

    def _text(self, url):
        """The page, or nothing while the server is not ready."""
        try:
            answer = self.api.session.get(url, headers={"Authorization": None}, timeout=30)
        except (requests.ConnectionError, requests.Timeout):
            return ""
        return answer.text if answer.ok else ""
