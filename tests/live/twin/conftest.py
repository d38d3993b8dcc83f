import pytest

from tests.support.twins import Twins


@pytest.fixture
def twins(api, metrics_api, tmp_path):
    with Twins(api, metrics_api, tmp_path / "state") as playing:
        yield playing
    print("seconds behind plain Kubernetes:", [round(lag, 1) for lag in playing.lags])
