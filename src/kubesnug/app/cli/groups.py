"""Gives a command a whole group of options as one parameter."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

Command = Callable[..., None]


def option_group(
    name: str, build: Callable[..., object], options: Iterable[inspect.Parameter] | None = None
) -> Callable[[Command], Command]:
    """A decorator that swaps the parameter `name` for `options`, which are by default the parameters of `build`."""
    given = inspect.signature(build).parameters.values() if options is None else options
    added = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in given]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathered(**arguments: Any) -> None:
            built = build(**{each.name: arguments.pop(each.name) for each in added})
            command(**{name: built}, **arguments)

        parameters = [each for each in inspect.signature(command).parameters.values() if each.name != name] + added
        gathered.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gathered.__annotations__ = {each.name: each.annotation for each in parameters}
        return gathered

    return decorate
