"""The real `kubesnug` command, run against a test control plane."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import manifests
from tests.support.forked import Forked
from tests.support.processes import Child, free_port

COMMAND = [sys.executable, "-m", "kubesnug"]
# The first start on a machine compiles the kernels.
FIRST_START = 300


def environment():
    """Ours, without anything that could point the product at a real cluster or Prometheus."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("KUBERNETES_", "KUBESNUG_"))}
    return kept | {"KUBECONFIG": os.devnull, "COLUMNS": "160"}


def kubesnug(kubeconfig, *arguments):
    return run_to_end([*arguments, "--kubeconfig", kubeconfig], environment())


def run_to_end(arguments, variables):
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        process = Forked([*COMMAND[1:], *arguments], variables, *outputs)
        try:
            status = process.wait(FIRST_START)
        finally:
            process.kill()
        return subprocess.CompletedProcess(process.args, status, *(each.read_text() for each in outputs))


def refusals(log):
    """The lines that tell of a missing permission. Admission also answers 403, in other words."""
    return re.findall(r'^.*answered 403 .*User \\?".*" cannot .*$', log, re.MULTILINE)


class Product(Child):
    """A Python command that runs kubesnug. Tests fork it; benchmarks measure its real start and memory."""

    def _start(self, command):
        if "PYTEST_CURRENT_TEST" in os.environ:
            return Forked(command[1:], environment(), self.log, self.log)
        return super()._start(command, env=environment())


class Controller(Product):
    """`kubesnug run` with its webhook on loopback. `settings` is the content of a settings file."""

    def __init__(self, kubeconfig, folder, *arguments, settings=None):
        port = free_port()
        self.url = f"https://127.0.0.1:{port}"
        self.dry_run = "--dry-run" in arguments
        command = [*COMMAND, "run", "--kubeconfig", kubeconfig, "--metrics-interval", "0.5s"]
        command += ["--listen", f"127.0.0.1:{port}", "--webhook-url", f"{self.url}/mutate"]
        command += ["--state-dir", folder / "state", *arguments]
        if settings:
            (file := folder / f"settings-{port}.yaml").write_text(json.dumps(settings))
            command += ["--settings", file]
        super().__init__(command, folder / f"kubesnug-{port}.log")

    def wait_until_ready(self, api):
        self.wait_for_log("ready:", timeout=FIRST_START)
        if not self.dry_run:  # the API server takes a moment to load the registration
            namespace = api.probe_namespace()
            self.wait_for(lambda: would_be_gated(api, namespace), "the webhook's first call")

    def wait_for_log(self, text, **options):
        self.wait_for(lambda: text in self.output(), f"{text!r} in its log", **options)


def would_be_gated(api, namespace, **pod):
    made = api.create(manifests.pod("probe", **pod), namespace, dryRun="All")
    return manifests.GATE["name"] in manifests.gates(made)
