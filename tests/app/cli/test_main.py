from importlib.metadata import version

from typer.main import get_command
from typer.testing import CliRunner

from kubesnug.app.cli.main import SECTIONS, app


def test_the_version_is_that_of_the_package():
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.output) == (0, f"kubesnug {version('kubesnug')}\n")


def test_every_command_has_one_place_in_the_help():
    assert sorted(name for names in SECTIONS.values() for name in names) == sorted(get_command(app).commands)
