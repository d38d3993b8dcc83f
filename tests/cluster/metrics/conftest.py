import pytest

from kubesnug.cluster.metrics import client
from tests.support.front import front_of


@pytest.fixture
async def front(store, monkeypatch):
    monkeypatch.setattr(client, "PAUSES", (0.001,) * len(client.PAUSES))
    async with front_of(store.url) as proxy:
        yield proxy
