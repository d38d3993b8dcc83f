"""Decorators for hot loops. They compile on first use and cache on disk."""

import zlib
from collections.abc import Callable, Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, which lets them vectorise; NaN stays NaN.
_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def _sources(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda each: each.name):
        if entry.name.endswith(".py"):
            yield entry.read_bytes()
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry)


# Numba notices a change to a kernel's own file only, and would keep the old kernels and constants that it took in from
# other files. So cached kernels are named after all of those.
_WITH_KERNELS = (source for source in _sources(files("kubesnug.features")) if b"core.kernel" in source)
_EDITION = zlib.crc32(b"".join([*_WITH_KERNELS, *_sources(files("kubesnug.core"))]))


def kernel(function: Function) -> Function:
    return _compiled(function)


def lean_kernel(function: Function) -> Function:
    """For a kernel that makes no array. Counting references and passing tuples of arrays can cost most of a call."""
    return _compiled(function, _nrt=False, forceinline=True)


def _compiled(function: Function, **options: bool) -> Function:
    function.__qualname__ += f"_{_EDITION:08x}"
    return cast(Function, numba.njit(**_OPTIONS, **options)(function))
