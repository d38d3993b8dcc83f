import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.postgresql import running_postgresql


@pytest.fixture(autouse=True)
def _own_state(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.delenv("KUBESNUG_LEDGER", raising=False)


@pytest.fixture(scope="session")
def postgresql():
    with running_postgresql() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, file):
    return file if request.param == "sqlite" else request.getfixturevalue("postgresql").new_database()


@pytest.fixture
def file(tmp_path):
    return str(tmp_path / "ledger.sqlite")


@pytest.fixture(scope="session")
def writers():
    """Call it with orders for `doomed.start`. It runs them at once, and returns whether each was killed."""
    command, root = [sys.executable, "-m", "tests.features.billing.doomed"], Path(__file__).parents[3]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=root) as parent:

        def run(*orders):
            print(json.dumps(orders), file=parent.stdin, flush=True)
            statuses = json.loads(parent.stdout.readline())
            assert set(statuses) <= {0, -signal.SIGKILL}
            return [status != 0 for status in statuses]

        yield run
