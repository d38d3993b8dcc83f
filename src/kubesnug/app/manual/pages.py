"""A generated page keeps what is written above its marker, and the chart's schema all but one line."""

import json
import re
from pathlib import Path

from msgspec import inspect

from kubesnug.app.manual import commands, settings
from kubesnug.app.settings import AllSettings

COMMAND = "python -m kubesnug.app.manual docs/reference"
MARKER = f"<!-- The rest is written by: {COMMAND} -->"


def current_pages(folder: Path) -> dict[Path, str]:
    pages = {folder / "settings.md": settings.sections(), folder / "commands.md": commands.sections()}
    schema = folder / "../../charts/kubesnug/values.schema.json"
    keys = {"$comment": f"Written by: {COMMAND}", **settings.key_schema(inspect.type_info(AllSettings))}
    return {
        path: "\n\n".join([path.read_text("utf-8").partition(MARKER)[0] + MARKER, *sections]) + "\n"
        for path, sections in pages.items()
    } | {schema: re.sub('(?<="settingKeys": ).*(?=,)', json.dumps(keys), schema.read_text("utf-8"))}
