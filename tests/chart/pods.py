"""Runs a pod's command line as a process under the pod's ServiceAccount, since no container runs here."""

import base64
import re
from pathlib import Path

import requests

from tests.support.controller import COMMAND, environment, run_to_end
from tests.support.processes import Child


class PodProcess(Child):
    """Its volumes are folders, and every listener is on `host`. `swaps` replaces whole arguments."""

    def __init__(self, plane, pod, folder: Path, host="127.0.0.1", swaps=None):
        self.pod, self._host = pod, host
        namespace, spec = pod["metadata"]["namespace"], pod["spec"]
        (self._container,) = spec["containers"]
        root = folder / pod["metadata"]["name"]
        volumes = {each["name"]: each for each in spec["volumes"]}

        def here(text):
            return re.sub("(?:^|(?<==))(?=/(etc|var)/)", str(root), text).replace("[::]", host)

        def value(variable):
            if not (source := variable.get("valueFrom", {}).get("secretKeyRef")):
                return here(variable["value"])
            secret = plane.api.call("GET", f"/api/v1/namespaces/{namespace}/secrets/{source['name']}")
            return base64.b64decode(secret["data"][source["key"]]).decode()

        for mount in self._container["volumeMounts"]:
            (place := root / mount["mountPath"].lstrip("/")).mkdir(parents=True)
            if source := volumes[mount["name"]].get("configMap"):
                found = plane.api.call("GET", f"/api/v1/namespaces/{namespace}/configmaps/{source['name']}")
                for name, text in found["data"].items():
                    moved = text.replace("/etc/kubesnug/", f"{root}/etc/kubesnug/")
                    (place / name).write_text(moved.replace("127.0.0.1", host).replace("[::]", host))
        arguments = [here((swaps or {}).get(each, each)) for each in self._container["args"]]
        variables = {each["name"]: value(each) for each in self._container.get("env", [])}
        variables["KUBECONFIG"] = str(plane.kubeconfig_of(namespace, spec["serviceAccountName"]))
        self._variables = environment() | variables
        super().__init__([*COMMAND, *arguments], root / "log", env=self._variables)

    def exec(self, *arguments):
        """What `kubectl exec POD -- kubesnug ...` would print."""
        done = run_to_end(arguments, self._variables)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def get(self, scheme, port_name, path):
        """The answer, or None while nothing listens. Like a kubelet, it does not check the certificate."""
        (port,) = (each["containerPort"] for each in self._container["ports"] if each["name"] == port_name)
        with requests.Session() as session:
            session.trust_env = False
            try:
                return session.get(f"{scheme}://{self._host}:{port}{path}", verify=False, timeout=10)
            except requests.ConnectionError:
                return None

    def passes(self, probe):
        asked = self._container[probe]["httpGet"]
        return bool(self.get(asked["scheme"].lower(), asked["port"], asked["path"]))

    def finish(self):
        self.wait_for(lambda: self.process.poll() is not None, "its end")
        assert self.stop() == 0, self.output()
