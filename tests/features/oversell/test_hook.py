import base64
import copy
import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubesnug.app.controller.webhook import answer
from kubesnug.cluster.kube.convert import to_node
from kubesnug.cluster.kube.node_record import ANNOTATION
from kubesnug.cluster.kube.schema import KubeNode, KubePod
from kubesnug.cluster.webhook.admission import Admission
from kubesnug.core.units import GIB
from kubesnug.features.oversell.controller.allocatable import _is_accepted
from tests.support import manifests

RECORD = {
    "version": 1,
    "capacity": {"cpu": "4", "memory": "16Gi"},
    "real": {"cpu": "3900m", "memory": "15Gi"},
    "advertised": {"cpu": "7800m", "memory": "15Gi"},
}


def node(cpu, memory="15Gi", *, capacity="4", record=RECORD):
    marks = {ANNOTATION: record if isinstance(record, str) else json.dumps(record)} if record else {}
    status = {"capacity": {"cpu": capacity, "memory": "16Gi"}, "allocatable": {"cpu": cpu, "memory": memory}}
    status["allocatable"]["pods"] = "110"
    return {"metadata": {"name": "a", "annotations": marks}, "status": status}


def admit(proposed):
    request = {"uid": "7", "operation": "UPDATE", "resource": {"resource": "nodes"}, "subResource": "status"}
    review = json.dumps({"request": request | {"object": proposed}}).encode()
    response = json.loads(answer(review, Admission(), gating=False))["response"]
    assert response["allowed"]
    stored = copy.deepcopy(proposed)
    for operation in json.loads(base64.b64decode(response.get("patch", "W10="))):
        *steps, last = (step.replace("~1", "/") for step in operation["path"].split("/")[1:])
        place = stored
        for step in steps:
            place = place[step]
        place[last] = operation["value"]
    return stored


def seen(stored):
    """Real and advertised cores, as the model has them."""
    model = to_node(msgspec.convert(stored, KubeNode))
    return model.allocatable.cpu, (model.advertised or model.allocatable).cpu


def test_the_kubelets_figure_is_raised_and_load_is_still_judged_by_the_real_one():
    stored = admit(node("3900m"))
    assert stored["status"]["allocatable"] == {"cpu": "7800m", "memory": "15Gi", "pods": "110"}
    model = to_node(msgspec.convert(stored, KubeNode))
    assert (model.allocatable, model.advertised) == ((3.9, 15 * GIB), (7.8, 15 * GIB))
    assert model.reserved == pytest.approx((0.1, GIB))


@given(st.lists(st.one_of(st.none(), st.tuples(st.integers(1, 16), st.sampled_from([0, 100, 200]))), max_size=8))
def test_no_run_of_updates_compounds_and_every_real_size_is_followed(updates):
    stored, real = admit(node("3900m")), 3.9
    for update in updates:  # None is another writer's update, which leaves allocatable as it is stored
        if update:
            cores, kept = update
            stored["status"]["capacity"]["cpu"] = str(cores)
            stored["status"]["allocatable"]["cpu"], real = f"{cores * 1000 - kept}m", (cores * 1000 - kept) / 1000
        before = seen(stored)
        stored = admit(stored)
        assert seen(stored)[0] == before[0] == real
        assert seen(stored)[1] in (real, 7.8)


def test_a_machine_that_grows_to_the_advertised_size_is_believed():
    assert seen(admit(node("7800m", capacity="8"))) == (7.8, 7.8)


def test_a_resource_that_is_not_oversold_follows_the_kubelet_down():
    assert admit(node("3900m", "14Gi"))["status"]["allocatable"]["memory"] == "14Gi"


def test_a_status_that_got_past_the_webhook_is_read_as_it_is():
    assert seen(node("3900m")) == (3.9, 3.9)
    assert seen(node("2", capacity="2")) == (2, 2)


@pytest.mark.parametrize(
    "record",
    [
        "{",
        "[" * 10_000,
        RECORD | {"version": 2},
        RECORD | {"real": {}},
        RECORD | {"real": {"cpu": "many", "memory": "1"}},
        RECORD | {"real": {"cpu": "-1", "memory": "1"}},
    ],
    ids=range(6),
)
def test_an_unreadable_record_changes_nothing_and_never_makes_a_node_larger_than_its_machine(record):
    assert admit(node("3900m", record=record)) == node("3900m", record=record)
    assert seen(node("7800m", record=record)) == (4, 7.8)


@pytest.mark.parametrize("proposed", [node("4", record=None), node("lots"), {**node("4"), "status": {}}, None])
def test_anything_else_passes_unchanged(proposed):
    assert admit(proposed) == proposed


@pytest.mark.parametrize(("cpu", "accepted"), [("100m", True), ("64", False)])
def test_a_resize_that_the_kubelet_has_not_answered_cannot_raise_a_node(cpu, accepted):
    applied = {"name": "app", "resources": {"requests": {"cpu": "100m"}}}
    status = {"startTime": "2026-01-01T00:00:00Z", "containerStatuses": [applied]}
    assert _is_accepted(msgspec.convert({**manifests.pod("web", cpu=cpu), "status": status}, KubePod)) == accepted
