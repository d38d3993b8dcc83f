"""NumPy archives that are replaced whole, and whose damage stops nothing."""

import logging
import os
import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

log = logging.getLogger(__name__)


def write_archive(path: Path, **arrays: Any) -> None:
    """A kill or a full disk leaves the earlier file whole. Raises OSError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(f".{os.getpid()}.part")
    try:
        with unfinished.open("wb") as file:
            np.savez_compressed(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def read_archive(path: Path, *names: str) -> list[Any] | None:
    """None for a file that is missing or damaged."""
    try:
        with path.open("rb") as file, np.load(file) as archive:
            return [archive[name] for name in names]
    except FileNotFoundError:
        return None
    # zipfile takes damaged flags for encryption or a newer format, with a RuntimeError.
    except (OSError, BadZipFile, zlib.error, RuntimeError, ValueError, KeyError, EOFError) as error:
        log.warning("%s cannot be read, so what it held is missing: %s", path, error)
        return None
