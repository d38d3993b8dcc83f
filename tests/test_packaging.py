"""The installed product runs with its declared dependencies alone, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_"))}


def run(*command, cwd=None, **variables):
    result = subprocess.run(command, cwd=cwd, env=ENVIRONMENT | variables, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Both tests share this environment, so the dependencies are installed once."""
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    yield folder / "bin" / "python"
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that uncommitted changes are tested and a checkout needs no history."""
    folder = tmp_path_factory.mktemp("repository")
    git = ["git", f"--git-dir={folder}", f"--work-tree={CHECKOUT}", "-c", "user.name=test", "-c", "user.email="]
    run("git", "init", "--bare", folder)
    run(*git, "add", "--all")
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message", "The working tree")
    return folder


def install_and_run_the_demo(python, requirement, folder, **variables):
    pip = [sys.executable, "-m", "pip", "--python", python]
    run(*pip, "uninstall", "--yes", "kubesnug")
    run(*pip, "install", "--no-compile", "--constraint", CHECKOUT / "constraints.txt", requirement)
    assert run(python, "-c", "import kubesnug; print(kubesnug.__file__)", cwd=folder).startswith(str(python.parents[1]))
    options = ["--services", "4", "--days", "1", "--report", "demo.html", "-o", "json"]
    policies = json.loads(run(python.with_name("kubesnug"), "demo", *options, cwd=folder, **variables))["policies"]
    assert len(policies) == 5
    assert all(each["cost"] >= each["floor"] > 0 for each in policies)
    assert "Replay of a generated cluster" in (folder / "demo.html").read_text()


def test_a_wheel_runs_the_demo(python, tmp_path):
    """Uncompiled, which is quicker. The install from Git compiles its kernels."""
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, CHECKOUT)
    install_and_run_the_demo(python, next(tmp_path.glob("*.whl")), tmp_path, NUMBA_DISABLE_JIT="1")


@pytest.mark.more
def test_an_install_from_git_runs_the_demo(python, repository, tmp_path):
    install_and_run_the_demo(python, f"git+{repository.as_uri()}", tmp_path)
