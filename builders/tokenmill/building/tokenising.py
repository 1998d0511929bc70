"""From documents as they were read to ids: text is encoded, chat gets a mask, ids are checked."""

import contextlib
import threading
from collections import Counter, deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tokenmill.building.build import Build
from tokenmill.building.delimiters import with_eos
from tokenmill.building.feed import Destination
from tokenmill.building.retokenising import PARTS
from tokenmill.building.task import SPELLS_SPECIAL, Routed
from tokenmill.documents.documents import MASK, TURNS, Documents
from tokenmill.errors import DataError
from tokenmill.formats.shard_writer import first_outside, id_limit
from tokenmill.ragged import Ragged
from tokenmill.tokenizer import Encoder
from tokenmill.tokenizer.fast import beside

if TYPE_CHECKING:
    from tokenmill.tokenizer.chat import ChatEncoder

_CHECK_BYTES = 1 << 16  # that a process encodes a second time, with the reference engine
_CHECK_BYTES_IN_ALL = 1_000_000
_AT_ONCE = 2  # batches. The engine leaves cores idle while it cuts one up and joins its ids.
_LARGEST_TOGETHER = 32 << 20  # a larger batch holds a huge document

Done = dict[Destination, Documents]


class IdOutsideError(DataError):
    """An id of the input does not fit the vocabulary, or the width of the shards."""


class Tokeniser:
    """Tokenises for one worker process, with its share of the cores. Threads may share it."""

    def __init__(self, build: Build, processes: int, threads: int | None) -> None:
        self._build, self._threads = build, threads
        self._check_bytes = min(_CHECK_BYTES, _CHECK_BYTES_IN_ALL // processes)
        self._lock, self._alone = threading.Lock(), threading.Lock()
        self._room = threading.Semaphore(_AT_ONCE)
        # Not the shared pool: glibc keeps a heap for each thread, so the same few must make every
        # batch's buffers if they are to be reused. The threads end when this object is freed.
        self._ahead = ThreadPoolExecutor(_AT_ONCE, "tokenmill-encode")
        self._encoder: Encoder | None = None
        self._chat_encoder: ChatEncoder | None = None

    def __call__(self, documents: Documents, work: Counter[str]) -> Documents:
        """Turn documents into ids, and count them in `work` under the engine that did it."""
        if not documents.is_text:
            work["copied"] += len(documents)
            copied, eos_id = (
                documents.with_ids(self._checked_ids(documents.content)),
                self._build.info.eos_id,
            )
            return (
                with_eos(copied, eos_id)
                if self._build.spec.add_eos and eos_id is not None
                else copied
            )
        is_chat = TURNS in documents.columns
        with self._lock:
            encoder = self._for_chat().encoder if is_chat else self._for_text(documents)
        with self._room if documents.nbytes <= _LARGEST_TOGETHER else self._alone:
            slow_before = encoder.slow
            done = self._chat(documents) if is_chat else self._text(encoder, documents)
        engine = f"{encoder.engine} ({encoder.reason})" if encoder.reason else encoder.engine
        slow = encoder.slow - slow_before
        work[engine] += len(documents) - slow
        work["tokenizers"] += slow
        return done

    def overlapped(
        self, batches: Iterator[Routed], work: Counter[str]
    ) -> Generator[tuple[Routed, Done], None, None]:
        """Yield each batch with its ids, tokenising one batch ahead. A huge one has none yet."""

        def run(batch: Routed) -> tuple[Routed, Done, Counter[str]]:
            own: Counter[str] = Counter()
            return batch, {dest: self(each, own) for dest, each in batch.destinations.items()}, own

        def oldest() -> tuple[Routed, Done]:
            batch, done, own = started.popleft().result()
            work.update(own)
            return batch, done

        started: deque[Future[tuple[Routed, Done, Counter[str]]]] = deque()
        try:
            for batch in batches:
                if is_early := self._threads != 1 and 0 < batch.nbytes() <= _LARGEST_TOGETHER:
                    started.append(self._ahead.submit(run, batch))
                while len(started) > is_early:
                    yield oldest()
                if not is_early:
                    yield batch, {}
            while started:
                yield oldest()
        finally:
            for task in started:
                with contextlib.suppress(Exception):
                    task.cancel() or task.result()

    def _text(self, encoder: Encoder, documents: Documents) -> Documents:
        if isinstance(parts := documents.columns.get(PARTS), Ragged):
            return self._text_in_parts(encoder, documents, parts)
        texts = documents.content
        spelling, ids = (
            beside(partial(encoder.spells_special, texts), texts),
            encoder.tokenise(texts),
        )
        return documents.with_ids(ids).with_columns({SPELLS_SPECIAL: spelling.result()})

    def _text_in_parts(self, encoder: Encoder, documents: Documents, parts: Ragged) -> Documents:
        """Tokenise each part of each document as a text of its own, with its BOS and EOS."""
        texts = Ragged.from_lengths(documents.content.values, parts.values)
        done = self._text(encoder, Documents(texts, is_text=True))
        columns = {name: column for name, column in documents.columns.items() if name != PARTS}
        spells = np.asarray(done.columns[SPELLS_SPECIAL])
        columns[SPELLS_SPECIAL] = np.logical_or.reduceat(spells, parts.offsets[:-1])
        ids = Ragged(done.content.values, done.content.offsets[parts.offsets])
        return Documents(ids, False, columns)

    def _chat(self, documents: Documents) -> Documents:
        from tokenmill.tokenizer.chat import from_document

        columns = dict(documents.columns)
        turns = columns.pop(TURNS).to_pylist()  # type: ignore[union-attr]
        conversations = list(map(from_document, documents.texts.to_pylist(), turns))
        ids, columns[MASK] = self._for_chat().tokenise(conversations)
        columns[SPELLS_SPECIAL] = np.array([bool(one.spelled) for one in conversations])
        return replace(documents.with_ids(ids), columns=columns)

    def _for_text(self, sample: Documents) -> Encoder:
        build = self._build
        if self._encoder is None:
            assert build.tokenizer is not None
            encoder = Encoder(
                build.tokenizer,
                dtype=build.info.dtype,
                bos=bool(build.spec.bos),
                eos=not build.spec.no_eos,
                allow_special=build.spec.allow_special,
                threads=self._threads,
            )
            fitting = int(np.searchsorted(sample.content.offsets[1:], self._check_bytes))
            encoder.cross_check(sample.span(0, max(fitting, 1)).content)
            self._encoder = encoder
        return self._encoder

    def _for_chat(self) -> "ChatEncoder":
        from tokenmill.tokenizer.chat import ChatEncoder

        build = self._build
        assert build.tokenizer is not None
        is_bare = build.chat_template is None  # --chat-template none
        self._chat_encoder = self._chat_encoder or ChatEncoder(
            build.tokenizer,
            dtype=build.info.dtype,
            bos=is_bare and bool(build.spec.bos),
            eos=is_bare and not build.spec.no_eos,
            threads=self._threads,
        )
        return self._chat_encoder

    def _checked_ids(self, ids: Ragged) -> Ragged:
        dtype, vocab_size = self._build.info.dtype, self._build.info.vocab_size
        if (at := first_outside(ids.values, id_limit(dtype, vocab_size))) is not None:
            what = f"the vocabulary of {vocab_size:,}" if vocab_size else f"{dtype.name} shards"
            raise IdOutsideError(
                f"The input holds the id {ids.values[at]:,}, which is outside {what}. Check that "
                "this is the column of token ids, and that --tokenizer and --dtype fit it."
            )
        return ids.astype(dtype)
