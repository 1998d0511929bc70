"""Run gigatoken, and say which of its rows cannot be trusted.

gigatoken caches every word that it meets and never forgets one, so the engine is made anew, at a
tenth of a second or so, whenever the process has grown by a few hundred megabytes.
"""

import contextlib
import json
import os
import threading
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

import numpy as np
import psutil
from tokenizers import Tokenizer

from tokenmill.memory import return_freed_memory
from tokenmill.ragged import Ragged
from tokenmill.storage import pool
from tokenmill.tokenizer.codepoints import Scanner
from tokenmill.tokenizer.recast import Recast
from tokenmill.tokenizer.spec import TokenizerSpec
from tokenmill.tokenizer.translate import Unsupported, translate

# Half of this goes to the batches' buffers. The cache's tables double, which for a moment triples
# them, so a peak may be far above it.
GROWTH_LIMIT = 400 << 20
# Memory may be high for other reasons. This much text cannot have filled the cache by itself.
MIN_BYTES_BETWEEN_RENEWALS = 24 << 20

_WORTH_A_THREAD = 1 << 20
_IMPORTED_BY = os.getpid()

T = TypeVar("T")


def beside(call: Callable[[], T], texts: Ragged) -> pool.Call[T]:
    """Start `call` in another thread if `texts` are large enough, to use cores that are idle."""
    return pool.submit(call) if len(texts.values) >= _WORTH_A_THREAD else pool.Call(call)


def import_soon() -> None:
    """Import the engine in the background, for a caller that is about to wait on the Hub."""
    pool.hint(lambda: [import_module(name) for name in ("awkward", "gigatoken")])


class Fast:
    def __init__(
        self, spec: TokenizerSpec, tokenizer: Tokenizer, parse_special: bool, threads: int | None
    ) -> None:
        try:
            import awkward  # noqa: F401
            import gigatoken  # noqa: F401
        except ImportError as error:
            raise Unsupported(f"{error.name} is not installed") from error
        plan = translate(spec, tokenizer, parse_special)
        self._engine = Engine(json.dumps(plan.config, ensure_ascii=False), threads)
        self._scanner = Scanner(plan.nfc, plan.digits) if plan.by_class else None
        self._first_tripwire, self._has_tripwires = spec.vocab_size, plan.tripwires
        self._recast: tuple[Recast, Engine] | None = None
        if not plan.by_class:
            with contextlib.suppress(Unsupported):
                recast = Recast(plan.config, tokenizer, spec.vocab_size)
                self._recast = recast, Engine(recast.json, threads)

    def encode(self, texts: Ragged) -> tuple[Ragged, list[int]]:
        """Return the ids of each text, and the rows that `tokenizers` must encode again."""
        if self._scanner:
            scan = beside(partial(self._scanner.scan, texts), texts)
            offsets = texts.offsets
            if self._scanner.cuts:  # if not, the engine need not wait for the scan
                offsets = np.sort(np.concatenate([offsets, scan.result()[1]]), kind="stable")
            pieces = self._engine.encode(Ragged(texts.values, offsets))
            rows = Ragged(pieces.values, pieces.offsets[np.searchsorted(offsets, texts.offsets)])
            tripped = self._tripped(rows) if self._has_tripwires else []
            return rows, sorted({*texts.rows_at(scan.result()[0]).tolist(), *tripped})
        if self._recast:
            recast, engine = self._recast
            rows = recast.mend(engine.encode(recast.prepare(texts)))
            if not (again := self._tripped(rows)):
                return rows, []
            rows = rows.replace(again, self._engine.encode(texts.take(again)))
        else:
            rows = self._engine.encode(texts)
        return rows, self._tripped(rows)

    def _tripped(self, rows: Ragged) -> list[int]:
        if rows.values.max(initial=0) < self._first_tripwire:
            return []
        return sorted(
            set(rows.rows_at(np.flatnonzero(rows.values >= self._first_tripwire)).tolist())
        )


class Engine:
    """A gigatoken tokenizer with a bounded cache."""

    def __init__(self, text: str, threads: int | None) -> None:
        self._json, self._threads = text, threads
        self._returned = threading.Condition()
        self._borrowers: list[int] = []  # the process of each, since a fork leaves threads behind
        self._renew()
        self._ceiling = self._first_ceiling = self._resident_when_new + GROWTH_LIMIT

    def _renew(self) -> None:
        import gigatoken

        self._tokenizer: Any = None  # freed before its successor is made
        return_freed_memory()  # or it would pile up with each renewal
        try:
            self._tokenizer = gigatoken.Tokenizer.from_json(self._json)
        except (RuntimeError, ValueError) as error:
            raise Unsupported(f"gigatoken refuses it ({error})") from error
        self._bytes_cached, self._resident_when_new = 0, _resident_bytes()

    def _is_full(self) -> bool:
        """Tell whether the next batches would pass the ceiling, at the rate of growth so far."""
        if self._bytes_cached < MIN_BYTES_BETWEEN_RENEWALS:
            return False
        resident = _resident_bytes()
        rate = max(resident - self._resident_when_new, 0) / self._bytes_cached
        return resident + rate * MIN_BYTES_BETWEEN_RENEWALS > self._ceiling

    @contextlib.contextmanager
    def _lent(self, size: int) -> Iterator[None]:
        """Hold the tokenizer for `size` more bytes, made anew first if its cache is too large."""
        process = os.getpid()
        with self._returned:
            # While another thread has the old one, its memory would be taken for the process's.
            self._returned.wait_for(lambda: not (process in self._borrowers and self._is_full()))
            if process not in self._borrowers and self._is_full():
                self._renew()
                # Memory that stays in use is not the cache's. It raises the limit, up to a bound.
                crowding = self._resident_when_new + GROWTH_LIMIT * 2 // 3 - self._first_ceiling
                self._ceiling = self._first_ceiling + min(max(crowding, 0), GROWTH_LIMIT)
            self._bytes_cached += size
            self._borrowers.append(process)
        try:
            yield
        finally:
            with self._returned:
                self._borrowers.remove(process)
                self._returned.notify_all()

    def encode(self, texts: Ragged) -> Ragged:
        import awkward as ak

        # By default gigatoken uses every core, except in a worker process. After a fork its
        # threads are gone, and asking for them would hang.
        parallel = self._threads and self._threads > 1 and os.getpid() == _IMPORTED_BY
        # `ak.from_arrow` would give an optional type, which gigatoken refuses.
        data = ak.contents.NumpyArray(texts.values)
        batch = ak.Array(ak.contents.ListOffsetArray(ak.index.Index64(texts.offsets), data))
        with self._lent(len(texts.values)):
            rows = self._tokenizer.encode_batch(batch, parallel=parallel).layout
        return Ragged(np.asarray(rows.content.data), np.asarray(rows.offsets.data))


def _resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)
