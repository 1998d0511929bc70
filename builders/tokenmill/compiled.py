"""Compile a plain loop with Numba, for work that NumPy cannot express in one pass.

Importing Numba takes a third of a second, so a module that uses this is imported only by the calls
that need it. Machine code is cached beside the source, or else in the user's cache folder. Numba
notices an edit only to a loop's own file, so a loop calls no loop of another file.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """Return `function` as machine code that releases the GIL. It checks no array bounds."""
    try:
        return cast(F, numba.njit(function, nogil=True, cache=True))
    except RuntimeError:  # no folder can be written to, so each process compiles it again
        return cast(F, numba.njit(function, nogil=True))
