"""Compile a plain loop with Numba, for work that NumPy cannot express in one pass.

Importing Numba takes a fifth of a second, so a module that uses this is imported only by the calls
that need it. Machine code is cached beside the source, or else in the user's cache folder. Numba
notices an edit only to a loop's own file, so a loop calls no loop of another file.

Before it loads cached code, Numba makes its whole compiler ready, and imports SciPy and every
library that extends it. That takes half a second, and running our loops needs none of it. This
module therefore skips both steps, through two names that Numba does not make public. A loop that
is not in the cache is compiled as usual, and other people's functions are not affected.
"""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

F = TypeVar("F", bound=Callable[..., Any])


class _CacheWithoutCompiler(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)  # the allocator, which machine code calls
        return self._load_overload(sig, target_context)


def compiled(function: F) -> F:
    """Return `function` as machine code that releases the GIL. It checks no array bounds."""
    loop: Any = numba.njit(function, nogil=True)
    loop._compilation_chain_init_hook = lambda: None  # compiling loads the extensions anyway
    # If no folder can be written to, each process compiles the loop again.
    with contextlib.suppress(RuntimeError):
        loop._cache = _CacheWithoutCompiler(function)
    return cast(F, loop)
