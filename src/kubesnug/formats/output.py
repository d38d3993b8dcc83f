"""Files that a command writes for the user."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kubesnug.core.errors import InputError


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Make the folder, and turn a failure to write in it into a message."""
    with _explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        yield


def check_writable(path: Path, *, folder: bool = False, spare: Iterable[Path | None] = ()) -> None:
    """Refuse before the long work a path that would fail after it, or is one to `spare`. Nothing is made."""
    for other in filter(None, spare):
        if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
            raise InputError(path, "writing it would replace a file that this command also uses")
    with _explained(path):
        nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
    if nearest == path and path.is_dir() != folder:
        raise InputError(path, "is a file, not a folder" if folder else "is a folder; name a file")
    if nearest != path and not nearest.is_dir():
        raise InputError(path, f"cannot be written: {nearest} is a file, not a folder")
    if not os.access(nearest, os.W_OK):
        raise InputError(path, f"cannot be written: no permission to change {nearest}")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(error.filename or path, f"cannot be written: {error.strerror or error}") from None
