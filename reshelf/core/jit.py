"""The Numba decorators for kernels, and the array type aliases of their signatures."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numpy.typing import NDArray

from reshelf.core.kernel_cache import enable_caching

Ints = NDArray[np.int32]
Longs = NDArray[np.int64]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Flags = NDArray[np.bool_]
Records = NDArray[Any]
Record = Any  # one element of a structured array: inside kernels, its fields are attributes

F = TypeVar("F", bound=Callable[..., Any])


def _compile_function(function: F, *, cache: bool = False, **options: Any) -> F:
    options |= {"error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher = numba.njit(**options)(function)
    if cache:
        enable_caching(dispatcher)
    return cast(F, dispatcher)


def kernel(function: F) -> F:
    """Compile a function that Python calls, and cache it on disk."""
    return _compile_function(function, cache=True)


def vector_kernel(function: F) -> F:
    """Compile a kernel that releases the GIL and may reorder floating-point sums to vectorize them."""
    return _compile_function(function, cache=True, nogil=True, fastmath={"reassoc", "contract"})


def kernel_helper(function: F) -> F:
    """Compile a function that only kernels call. It has no reference counting, so cannot allocate or return arrays."""
    return _compile_function(function, _nrt=False, no_cpython_wrapper=True)


def inline_kernel_helper(function: F) -> F:
    """Compile an always-inlined `kernel_helper` for per-event code, where a call would copy its tuple arguments."""
    return _compile_function(function, _nrt=False, no_cpython_wrapper=True, forceinline=True)


class _CompileNotice(event.Listener):
    """Prints one notice when the first kernel is compiled, to explain the delay."""

    is_printed = False

    def on_start(self, compilation: Any) -> None:
        if not self.is_printed and compilation.data["dispatcher"].__module__.startswith("reshelf."):
            self.is_printed = True
            print("Reshelf is compiling its kernels for this machine. Later runs reuse them.", file=sys.stderr)

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
