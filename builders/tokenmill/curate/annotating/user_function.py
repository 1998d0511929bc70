"""Load a user's function, call it on a batch of texts, and check what it gives."""

import contextlib
import datetime
import functools
import importlib
import inspect
import json
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
import pyarrow as pa

from tokenmill import storage
from tokenmill.errors import DataError, UsageError
from tokenmill.report import as_one_line
from tokenmill.storage.checksums import digest

Function = Callable[[list[str]], Any]


@dataclass(frozen=True)
class _Imported:
    """A function that each process imports for itself, so that its model need not pickle."""

    folder: str  # which is searched first
    module: str
    attribute: str

    def load(self) -> Any:
        if self.folder not in sys.path:
            sys.path.insert(0, self.folder)
        module = importlib.import_module(self.module)
        return functools.reduce(getattr, self.attribute.split("."), module)

    def __call__(self, texts: list[str]) -> Any:
        return self.load()(texts)


@dataclass(frozen=True)
class UserFunction:
    column: str
    function: Function
    title: str  # MODULE:FUNCTION, with no folder
    version: str  # a hash of its file, and of the values that it was made with
    pickles: bool

    @classmethod
    def given(cls, column: str, given: Any) -> "UserFunction":
        """Take a callable, `MODULE:FUNCTION` or `FILE.py:FUNCTION`."""
        function, target = _imported(column, given) if isinstance(given, str) else (given, given)
        if not callable(target):
            raise UsageError(
                f"--function {column} is {type(target).__name__}, which cannot be called. Name a "
                "function that takes a list of texts."
            )
        named = target.func if isinstance(target, functools.partial) else target
        named = named if hasattr(named, "__qualname__") else type(named)
        module, title = named.__module__, f"{named.__module__}:{named.__qualname__}"
        modules = [module]
        if isinstance(function, _Imported):
            modules, title = [module, function.module], f"{function.module}:{function.attribute}"
        try:
            state, pickles = cloudpickle.dumps(function), True
        except Exception:  # which one depends on the object that will not pickle
            state, pickles = os.urandom(16), False  # so no later run can tell that it is the same
        version = digest(b"".join([state, *map(_source_of, modules)]))
        return cls(column, function, title, version, pickles)

    def values(self, texts: list[str], describe: Callable[[int], str]) -> str:
        """Return the texts' values as a JSON list. `describe` names a text's document."""
        try:
            result = self._call(texts)
        except (Exception, SystemExit) as error:
            raise self._failure(texts, describe, error) from error
        if not isinstance(result, Sequence) or isinstance(result, str | bytes):
            raise UsageError(
                f"{self.title} gave {type(result).__name__}. It takes a list of texts, and must "
                "give a list with a value, or a dict of values, for each."
            )
        if len(result) != len(texts):
            raise UsageError(
                f"{self.title} gave {len(result):,} values for the {len(texts):,} texts from "
                f"{describe(0)} on. It must give one for each, which may be None."
            )
        try:
            encoded = _ENCODER.encode([_named(value) for value in result])
        except _UNFIT as error:
            place = next((n for n, value in enumerate(result) if not _fits(value)), 0)
            raise UsageError(
                f"{self.title} gave a value for {describe(place)} that no column can hold "
                f"({error}). Give numbers, strings, booleans, None, or lists or dicts of them."
            ) from None
        for place, value in enumerate(json.loads(encoded)):
            if _mixes_numbers_with_others(value):
                raise UsageError(
                    f"{self.title} gave {as_one_line(value)[:80]} for {describe(place)}. A list "
                    "has one type, so its numbers would be stored as text. Give one of its items, "
                    'or a dict such as {"code": "en", "score": 0.9}.'
                )
        return encoded

    def _call(self, texts: list[str]) -> Any:
        result = self.function(list(texts))  # a copy, which the function may change
        if hasattr(result, "tolist") or isinstance(result, pa.ChunkedArray):
            return _plain(result)
        is_lazy = isinstance(result, Iterable) and iter(result) is result
        return list(result) if is_lazy else result

    def _failure(
        self, texts: list[str], describe: Callable[[int], str], error: BaseException
    ) -> DataError:
        """Halve a batch that failed until one document is left, and make the error for it."""
        low, high = 0, len(texts)
        while high - low > 1:
            middle = (low + high) // 2
            for start, stop in ((low, middle), (middle, high)):
                try:
                    self._call(texts[start:stop])
                except (Exception, SystemExit) as again:
                    low, high, error = start, stop, again
                    break
            else:
                break
        subject = f"{describe(low)}, which begins {texts[low][:60]!r}"
        if high - low > 1:
            subject = f"the {high - low} texts from {describe(low)} on, but on neither half of them"
        return DataError(
            f"{self.title} failed on {subject}: {_cause(error)}. Finished work is kept: run the "
            "same command again, with --keep-finished if you have mended the function."
        )


def _imported(column: str, given: str) -> tuple[_Imported, Any]:
    """Return what workers are sent, and the object that `given` names."""
    place, _, attribute = given.rpartition(":")
    if not place or not attribute:
        raise UsageError(f"--function {column} is {given!r}. Write {column}=MODULE:FUNCTION.")
    folder, module, is_file = os.getcwd(), place, place.endswith(".py")
    if is_file:
        folder, module = os.path.split(os.path.abspath(place).removesuffix(".py"))
    function = _Imported(folder, module, attribute)
    importlib.invalidate_caches()
    try:
        target = function.load()
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"--function {column} cannot load {given}: {_cause(error)}. Name a module that is "
            "installed or in this folder, or a .py file."
        ) from error
    found = getattr(sys.modules[module], "__file__", None) or module
    if is_file and os.path.realpath(found) != os.path.realpath(place):
        raise UsageError(f"Python takes {module} to be {found}, and not {place}. Rename your file.")
    return function, target


def _source_of(module: str) -> bytes:
    with contextlib.suppress(KeyError, TypeError):  # a notebook or a built-in has no file
        if storage.stat(path := inspect.getfile(sys.modules[module])):
            return storage.read_bytes(path)
    return b""


def _cause(error: BaseException) -> str:
    """Describe an exception in one line, with the place where it was raised."""
    cause = f"{type(error).__name__}: {error}"[:500].rstrip(".: ")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_theirs = frame.filename != __file__ and not frame.filename.startswith("<frozen")
    return f"{cause} ({frame.filename}, line {frame.lineno})" if is_theirs else cause


def _named(value: Any) -> Any:
    """Turn a named tuple into a dict, since JSON would drop its names."""
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else value


def _mixes_numbers_with_others(value: Any) -> bool:
    """Say whether a value holds, at any depth, a list such as `["en", 0.9]`."""
    if isinstance(value, dict):
        return any(map(_mixes_numbers_with_others, value.values()))
    if not isinstance(value, list):
        return False
    sorts = set(map(type, value))
    if sorts & {int, float}:
        return bool(sorts - {int, float, type(None)})
    return any(map(_mixes_numbers_with_others, value))


def _plain(value: Any) -> Any:
    """Turn an array, a tensor or a date into what JSON holds. A float32 keeps its digits."""
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return value.to_pylist()
    if hasattr(value, "detach"):  # a tensor, which may be on a GPU or of a type that NumPy lacks
        value = value.detach().cpu()
        is_narrow = value.is_floating_point() and value.element_size() < 8
        value = (value.float() if is_narrow else value).numpy()
    if hasattr(value, "tolist"):
        array = np.asarray(value)
        is_narrow = array.dtype in (np.float16, np.float32)
        return (array.astype(str).astype(np.float64) if is_narrow else array).tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, datetime.date):
        return str(value)
    raise TypeError(f"it holds a {type(value).__name__}")


_ENCODER = json.JSONEncoder(default=_plain)
_UNFIT = (TypeError, ValueError, RecursionError)


def _fits(value: Any) -> bool:
    try:
        _ENCODER.encode(value)
    except _UNFIT:
        return False
    return True
