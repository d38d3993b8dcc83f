"""The shipped examples. Each must be named in a call of `example` in some test_examples.py, which runs it live."""

from pathlib import Path

from ruamel.yaml import YAML

ROOT = Path(__file__).parents[2]


def example(name):
    return ROOT / "examples" / name


def read(path):
    return YAML(typ="safe").load(path)


def overlaid(settings, more):
    """Both, for shorter intervals and loopback ports. Nothing that the example states may change."""
    both = {key: overlaid(settings[key], more[key]) for key in settings.keys() & more.keys()}
    return settings | more | both
