"""Decorators for hot loops. They compile on first use and cache on disk.

Write loops over numbers in them, and pass in the arrays that they fill: each NumPy call in a kernel is compiled too.
"""

import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils, event
from numba.extending import lower_builtin, register_jitable, type_callable

from kubesnug.core.arrays import Floats

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, which lets them vectorise; NaN stays NaN.
_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}, "no_cfunc_wrapper": True}
_LEAN = {"_nrt": False, "forceinline": True}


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
    """For one that makes no array. It compiles sooner, and counting references can cost most of a call."""
    return _compiled(function, **_LEAN)


def kernel_part(function: Function) -> Function:
    """For a lean kernel that only kernels call. It compiles in far less time, and Python would run it uncompiled."""
    return cast(Function, register_jitable(**_OPTIONS, **_LEAN)(function))


def prefetch(array: Floats, index: int) -> None:
    """In a kernel, the processor begins to fetch this item of a contiguous array. Uncompiled, nothing happens."""


def _emit_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = builder.gep(context.make_array(signature.args[0])(context, builder, arguments[0]).data, [arguments[1]])
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    to_read, to_keep, of_data = map(cgutils.int32_t, (0, 3, 1))
    hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(hint, [builder.bitcast(address, cgutils.voidptr_t), to_read, to_keep, of_data])
    return context.get_dummy_value()


type_callable(prefetch)(lambda _: lambda array, index: numba.void)
lower_builtin(prefetch, numba.types.Array, numba.types.Integer)(_emit_prefetch)


def watching_compiler(show: Callable[[int, bool], None]) -> AbstractContextManager[object]:
    """`show` hears how many kernels have been compiled, and whether one is being compiled now."""
    return cast(AbstractContextManager[object], event.install_listener("numba:compile", _Compilations(show)))


class _Compilations(event.Listener):  # type: ignore[misc]
    def __init__(self, show: Callable[[int, bool], None]) -> None:
        self._show, self._depth, self._done = show, 0, 0

    def on_start(self, _: event.Event) -> None:
        self._depth += 1
        self._show(self._done, True)

    def on_end(self, _: event.Event) -> None:
        self._depth -= 1
        self._done += not self._depth
        self._show(self._done, bool(self._depth))


def _compiled(function: Function, **options: bool) -> Function:
    function.__qualname__ += f"_{_EDITION:08x}"
    return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS, **options)(function))
