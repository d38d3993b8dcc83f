import time
from http import HTTPStatus
from types import SimpleNamespace

from kubesnug.cluster.kube.client import ApiError
from kubesnug.core.objects import Workload
from kubesnug.features.sleep.kube import scaling


async def test_waking_outlasts_a_run_of_status_updates(monkeypatch):
    asleep = SimpleNamespace(asleep=True, replicas_awake=2, metadata=SimpleNamespace(resource_version="1"))
    quiet_at, written = time.monotonic() + 0.1, []

    async def read(*_):
        return asleep

    async def write(change, **_):
        if time.monotonic() < quiet_at:
            raise ApiError("PATCH", HTTPStatus.CONFLICT, "the object has been modified")
        written.append(change.body["spec"])

    monkeypatch.setattr(scaling, "read_scalable", read)
    assert await scaling.scale_up(None, SimpleNamespace(write=write), Workload("shop", "Deployment", "web"))
    assert written == [{"replicas": 2}]
