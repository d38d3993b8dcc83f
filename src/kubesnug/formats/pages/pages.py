"""Self-contained HTML pages. A page extends templates/base.html, and draws charts with its `chart` macro."""

import base64
import gzip
from functools import cache
from importlib.resources import files
from pathlib import Path

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from kubesnug.formats.output import writing


def render(package: str, template: str, **values: object) -> str:
    """With a template of that package. page.js unpacks the charting library."""
    library = base64.b64encode(packed_plotly()).decode()
    return environment(package, __package__).get_template(template).render(values, packed_plotly=library)


def write_page(path: Path, page: str) -> None:
    with writing(path.parent):
        path.write_text(page, encoding="utf-8", errors="replace")


@cache
def packed_plotly() -> bytes:
    return gzip.compress(files("plotly").joinpath("package_data/plotly.min.js").read_bytes(), 6, mtime=0)


@cache
def environment(*packages: str) -> Environment:
    """For the templates of these packages."""
    loader = ChoiceLoader([PackageLoader(package) for package in packages])
    made = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    made.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return made
