"""kubesnug touches only what it is given, and never stands between a pod and its start."""

import itertools
import json
import re
import signal

import pytest

from tests.support import manifests
from tests.support.controller import FIRST_START, Controller, kubesnug, would_be_gated
from tests.support.placements import chosen_node, nodes_as_chosen, told
from tests.support.processes import free_port, wait_for

READ = (
    ("", "namespaces nodes pods persistentvolumes persistentvolumeclaims", "list watch"),
    ("", "configmaps limitranges resourcequotas", "list watch"),
    ("apps", "replicasets deployments statefulsets daemonsets", "list watch"),
    ("batch", "jobs cronjobs", "list watch"),
    ("autoscaling", "horizontalpodautoscalers", "list watch"),
    ("metrics.k8s.io", "nodes pods", "list"),
)
WRITE = (
    ("", "pods pods/status pods/resize", "patch"),
    ("", "events pods/eviction", "create"),
    ("", "configmaps", "create update delete"),
    ("", "secrets", "get create"),
    ("autoscaling", "horizontalpodautoscalers", "patch"),
    ("admissionregistration.k8s.io", "mutatingwebhookconfigurations", "create patch delete"),
)


@pytest.fixture
def alice(control_plane, tmp_path):
    return control_plane.write_kubeconfig(tmp_path / "alice", user={"token": control_plane.tokens["alice"]})


def test_only_ordinary_pods_of_enrolled_namespaces_are_gated(api, run, shop, elsewhere):
    api.node("only")
    run()
    cache = {"annotations": {"kubernetes.io/config.mirror": "1"}}
    assert would_be_gated(api, shop)
    assert not would_be_gated(api, shop, nodeName="only")
    assert not would_be_gated(api, shop, nodeName="only", metadata=cache)
    assert not would_be_gated(api, shop, schedulerName="volcano")

    system = {"kind": "Namespace", "metadata": {"name": "kube-system"}}
    api.patch(system, {"metadata": {"labels": {"kubesnug.io/enabled": "true"}}})
    gated_in_system = would_be_gated(api, "kube-system")
    api.patch(system, {"metadata": {"labels": {"kubesnug.io/enabled": None}}})
    assert not gated_in_system

    api.create(manifests.controller("DaemonSet", "agent"), shop)
    api.pod(elsewhere, "other")
    untouched = api.bound_pods(shop, 1) + api.bound_pods(elsewhere, 1)
    assert chosen_node(api, api.pod(shop, "last")) == "only"
    for pod in untouched:
        assert not api.events(pod)
        assert "kubesnug" not in {entry["manager"] for entry in api.get(pod)["metadata"]["managedFields"]}

    stray = api.pod(elsewhere, "stray", gated=True)
    told(api, stray, "CannotJudge")
    assert api.node_of(stray) == "only"


def test_new_pods_start_while_kubesnug_is_frozen_or_dead_and_a_restart_takes_up_the_gated(api, run, shop):
    api.node("small", cpu="1")
    controller = run()
    held = api.pod(shop, "held", cpu="2", metadata=manifests.WAITING)
    told(api, held, "NoSafeNode")

    controller.freeze()
    assert not manifests.gates(api.pod(shop, "while-frozen"))
    (registration,) = api.list("MutatingWebhookConfiguration")
    assert registration["webhooks"][0]["timeoutSeconds"] == 2
    controller.kill()
    api.create(manifests.deployment("web", replicas=2), shop)
    api.bound_pods(shop, 3)

    api.patch(held, {"status": {"nominatedNodeName": "small"}}, "status")  # as if killed between its two writes
    api.node("large", cpu="8")
    run()
    assert api.node_of(held) == chosen_node(api, held) == "large"


def test_the_documented_permissions_suffice_and_stopping_lifts_our_gates_alone(api, run, alice, shop):
    api.grant("alice", *READ, *WRITE)
    api.node("small", cpu="1")
    controller = run(kubeconfig=alice)
    api.pod(shop, "web")
    assert nodes_as_chosen(api, shop, 1) == ["small"]
    assert "sizes stopped" not in controller.output()
    held = api.pod(shop, "held", cpu="2", metadata=manifests.WAITING)
    queued = api.pod(shop, "queued", schedulingGates=[{"name": "example.com/queue"}])

    assert controller.stop(signal.SIGTERM) == 0
    assert [manifests.gates(api.get(pod)) for pod in (held, queued)] == [[], ["example.com/queue"]]
    assert not api.list("MutatingWebhookConfiguration")


def test_it_refuses_to_start_if_it_could_not_lift_its_gate(api, alice):
    api.grant("alice", *READ)
    result = kubesnug(alice, "run")
    assert result.returncode == 1
    assert result.stderr.startswith("error: kubesnug needs permission to patch pods")


def test_a_home_that_does_not_exist_is_refused(control_plane):
    result = kubesnug(control_plane.kubeconfig, "run", "--home", "kubesung")
    assert (result.returncode, result.stderr) == (1, "error: --home: there is no namespace 'kubesung'\n")


def test_a_pause_in_another_namespace_than_the_controllers_is_refused(api, control_plane, run, elsewhere):
    run()
    for command in ("pause", "resume", "restore"):
        result = kubesnug(control_plane.kubeconfig, command, "--home", elsewhere)
        assert result.returncode == 1
        assert re.match(f"error: --home: kubesnug is not in {elsewhere}, but in .*kube-system", result.stderr)
    assert not api.list("ConfigMap", elsewhere, fieldSelector="metadata.name=kubesnug-control")


def test_a_webhook_that_the_api_server_cannot_reach_is_reported(control_plane, api, shop, elsewhere, tmp_path):
    deaf = f"https://127.0.0.1:{free_port()}"
    with Controller(control_plane.kubeconfig, tmp_path, "--webhook-url", deaf) as controller:
        controller.wait_for_log("ready:", timeout=FIRST_START)
        names = (f"web-{number}" for number in itertools.count())

        def reported():
            for namespace in (elsewhere, shop):
                api.pod(namespace, next(names))
            return re.findall(r"(\S+)/web-\d+ came without the gate", controller.output())

        assert wait_for(reported, "a warning", every=0.3) == [shop]


def test_a_dry_run_only_reads_and_logs_its_choice(api, run, alice, shop, elsewhere):
    api.grant("alice", *READ)  # any write would be refused, and logged as that
    api.node("only")
    waiting = api.pod(shop, "waiting", gated=True)
    controller = run("--dry-run", kubeconfig=alice)
    api.node_of(api.pod(elsewhere, "other"))
    api.node_of(api.pod(shop, "web"))
    api.pod(shop, "huge", cpu="64")

    for line in ("waiting: would nominate only", "web: would nominate only", "huge: would release"):
        controller.wait_for_log(f"dry run: {shop}/{line}")
    assert controller.stop() == 0
    assert not re.search("403 to (POST|PUT|PATCH|DELETE)", controller.output())
    assert f"{elsewhere}/" not in controller.output()
    assert api.get(waiting) == waiting


def test_sweep_lifts_overdue_gates_with_no_controller(control_plane, api, shop, tmp_path):
    api.node("only")
    pod = api.pod(shop, "left-behind", gated=True)
    api.pod(shop, "queued", schedulingGates=[{"name": "example.com/queue"}, manifests.GATE])
    (overdue := tmp_path / "settings.yaml").write_text("releaseAfter: 0.1s")

    def sweep(*options):
        return json.loads(kubesnug(control_plane.kubeconfig, "sweep", "-o", "json", *options).stdout)["released"]

    assert sweep() == []
    assert sweep("--all", "--dry-run") == [f"{shop}/left-behind", f"{shop}/queued"]
    assert sweep("--settings", overdue) == [f"{shop}/left-behind"]
    assert api.node_of(pod) == "only"


def test_mistakes_that_stop_the_controller_stop_neither_a_sweep_nor_an_uninstall(control_plane, api, shop, tmp_path):
    (file := tmp_path / "settings.yaml").write_text("releaseAfter: 0s\nqueues: {grase: 1s}")
    no_authority = "--prometheus", f"https://127.0.0.1:{free_port()}", "--prometheus-ca", tmp_path / "missing.pem"
    for command, *options in (("sweep",), ("uninstall", *no_authority)):
        pod = api.pod(shop, command, gated=True)
        done = kubesnug(control_plane.kubeconfig, command, "--settings", file, *options)
        assert (done.returncode, manifests.gates(api.get(pod))) == (0, []), done.stderr
        assert "did you mean grace?" in done.stderr
    assert "without Prometheus" in done.stderr


def refuse_updates(api, namespace, resource):
    """Make an admission policy refuse every update of the pods whose names begin with `stuck`."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": [resource]}
    meta = {"name": f"{namespace}-{resource.replace('/', '-')}"}
    check = {"expression": "!object.metadata.name.startsWith('stuck')"}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    api.create({"kind": "ValidatingAdmissionPolicy", "metadata": meta, "spec": spec})
    spec = {"policyName": meta["name"], "validationActions": ["Deny"]}
    binding = api.create({"kind": "ValidatingAdmissionPolicyBinding", "metadata": meta, "spec": spec})
    probe = api.pod(namespace, "stuck-probe", schedulerName="none")
    url = f"{api.url}/api/v1/namespaces/{namespace}/{resource.replace('pods', 'pods/stuck-probe')}?dryRun=All"
    wait_for(lambda: api.session.put(url, json=probe).status_code == 422, "the policy to take effect")
    return binding


def test_gating_stops_while_gates_cannot_be_lifted_and_resumes_after(api, run, shop):
    api.node("only", pods=3)
    binding = refuse_updates(api, shop, "pods")
    controller = run()
    stuck = [api.pod(shop, f"stuck-{number}") for number in range(3)]

    wait_for(lambda: not would_be_gated(api, shop), "gating to stop")
    controller.wait_for_log("stuck-2: Kubernetes answered 422")
    api.delete(binding)
    assert [api.node_of(pod) for pod in stuck] == ["only"] * 3
    wait_for(lambda: would_be_gated(api, shop), "gating to resume")


def test_a_refused_nomination_does_not_keep_the_pod_waiting(api, run, shop):
    api.node("only")
    refuse_updates(api, shop, "pods/status")
    run()
    pod = api.pod(shop, "stuck")
    told(api, pod, "NominationRefused")
    assert api.node_of(pod) == "only"
