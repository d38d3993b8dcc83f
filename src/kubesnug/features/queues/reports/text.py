"""What the queues' views share."""

from rich import box
from rich.table import Table
from rich.text import Text

from kubesnug.core.text import printable
from kubesnug.core.units import CPU, MEMORY, format_amount
from kubesnug.features.queues.model import Resources

IN_BYTES = ("memory", "ephemeral-storage", "hugepages-")


def plain(text: str, style: str = "") -> Text:
    """Users' text, with no markup and no escape codes."""
    return Text(printable(text), style)


def amount(resource: str, value: float) -> str:
    if resource == "cpu" and value:
        return format_amount(CPU, value)
    return format_amount(MEMORY, value) if value and resource.startswith(IN_BYTES) else f"{round(value, 2):g}"


def amounts(resources: Resources) -> str:
    return ", ".join(f"{name} {amount(name, value)}" for name, value in resources.items() if value) or "nothing"


def table(words: list[str], numbers: list[str]) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in words:
        made.add_column(header, overflow="fold")
    for header in numbers:
        made.add_column(header, justify="right", no_wrap=True)
    return made
