"""Encode batches of documents: on gigatoken where it is exact, and on `tokenizers` elsewhere.

The choice is made once for the tokenizer (`translate`) and again for each document (`fast`). Long
documents go in pieces (`cuts`), so memory beyond the input and the ids does not grow with them.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial, reduce
from threading import get_ident
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tokenmill.errors import DataError, UsageError
from tokenmill.ragged import Ragged
from tokenmill.tokenizer.cuts import SafeCuts
from tokenmill.tokenizer.fast import Fast
from tokenmill.tokenizer.original import agrees
from tokenmill.tokenizer.reference import Reference
from tokenmill.tokenizer.spec import TokenizerSpec, allowing, backend, wants_bos
from tokenmill.tokenizer.translate import Unsupported

BATCH_BYTES = 16 << 20
LONG_DOCUMENT = 2 << 20  # longer ones are cut into pieces
FAST_PIECE = 256 << 10
SLOW_PIECE = 32 << 10  # `tokenizers` gives a text one thread, so pieces share out the work
NARROW_PIECE = 4 << 10  # around a character that the fast engine cannot be trusted with

_CHECK_BYTES = 1_000_000  # the most that one encoder ever cross-checks
_SAMPLE_DOCUMENTS, _SAMPLE_BYTES = 32, 4096


def choose_dtype(spec: TokenizerSpec, dtype: npt.DTypeLike | None = None) -> np.dtype[Any]:
    """Check that `dtype` holds every id, or choose the narrower of uint16 and uint32 that does."""
    if dtype is None:
        return np.dtype("<u2" if spec.vocab_size <= 1 << 16 else "<u4")
    try:
        chosen = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        chosen = None
    if chosen is None or chosen.name not in ("uint16", "uint32"):
        raise UsageError(f"--dtype is {dtype!r}; it must be uint16 or uint32.")
    if spec.vocab_size > 1 << 8 * chosen.itemsize:
        raise UsageError(
            f"{spec.name} has ids up to {spec.vocab_size - 1:,}, which do not fit in uint16. "
            "Leave --dtype out, or pass uint32."
        )
    return chosen.newbyteorder("<")


def _as_ragged(texts: Ragged | pa.Array) -> Ragged:
    return texts if isinstance(texts, Ragged) else Ragged.from_arrow(texts)


class Encoder:
    """Turns batches of texts into ids. Threads may share it, and a pickle keeps its options.

    `parse_special` makes a special token that is spelled out in text into its id, and
    `allow_special` does so for those alone. `threads` caps the engines' thread pools, which belong
    to the process and are sized when first used.
    """

    def __init__(
        self,
        spec: TokenizerSpec,
        *,
        dtype: npt.DTypeLike | None = None,
        bos: bool = False,
        eos: bool = True,
        parse_special: bool = False,
        allow_special: Collection[str] = (),
        threads: int | None = None,
    ) -> None:
        bos = wants_bos(spec, bos)
        self.spec = spec
        self.dtype = choose_dtype(spec, dtype)
        self._options: dict[str, Any] = {"bos": bos, "eos": eos, "threads": threads}
        self._options |= {"parse_special": parse_special, "allow_special": tuple(allow_special)}
        self._before = np.array([spec.start_id] if bos else [], self.dtype)
        self._after = np.array([spec.eos_id] if eos else [], self.dtype)
        self._slow: Counter[int] = Counter()  # by thread
        self._checked = 0
        self._original = spec.original
        if threads is not None:
            os.environ["RAYON_NUM_THREADS"] = str(threads)

        spec = allowing(spec, allow_special)
        self._reference = Reference(spec, parse_special)
        self._fast: Fast | None = None
        self.engine = "tokenizers"
        self.reason: str | None = None  # why the engine is not gigatoken
        try:
            self._fast = Fast(spec, self._reference.tokenizer, parse_special, threads)
            self.engine = "gigatoken"
        except Unsupported as why:
            self.reason = str(why)

    def __reduce__(self) -> tuple[Callable[..., "Encoder"], tuple[TokenizerSpec]]:
        options: dict[str, Any] = {"dtype": self.dtype, **self._options}
        return partial(Encoder, **options), (self.spec,)

    @property
    def slow(self) -> int:
        """How many of this thread's documents so far went, whole or in part, to `tokenizers`."""
        return self._slow[get_ident()]

    def tokenise(self, texts: Ragged | pa.Array) -> Ragged:
        """Encode each document, with its BOS and EOS. A `Ragged` must hold valid UTF-8."""
        parts = list(self._parts(_as_ragged(texts)))
        return Ragged.concatenate(parts or [Ragged.from_lengths(np.empty(0, self.dtype), [])])

    def spells_special(self, texts: Ragged) -> npt.NDArray[np.bool_]:
        """Flag the texts that spell out a special token that is tokenised as text."""
        import pyarrow.compute as pc

        strings = texts.to_arrow(pa.large_string())
        found = [pc.match_substring_regex(strings, pattern) for pattern in self._spellings]
        if not (found and len(texts)):
            return np.zeros(len(texts), np.bool_)
        return np.frombuffer(
            reduce(pc.or_, found).cast(pa.uint8()).buffers()[1], np.bool_, len(texts)
        )

    def cross_check(self, texts: Ragged | pa.Array) -> None:
        """On a sample, hold a conversion to its original, and gigatoken to `tokenizers`."""
        documents = _as_ragged(texts)
        room = min(_SAMPLE_DOCUMENTS, (_CHECK_BYTES - self._checked) // _SAMPLE_BYTES)
        if not (self._fast or self._original) or not (count := min(room, len(documents))):
            return
        size = _SAMPLE_BYTES * room // count
        chosen = [documents.row(i * len(documents) // count)[:size] for i in range(count)]
        strings = [row.tobytes().decode(errors="ignore") for row in chosen]
        sample = Ragged.from_rows([np.frombuffer(text.encode(), np.uint8) for text in strings])
        self._checked += len(sample.values)
        if self._original:
            converted = backend(self.spec.json, False, self.spec.exact_scores)
            if not agrees(self._original, converted, self.spec.name, strings):
                self._original = None  # so that the difference is reported only once
        if self._fast is None:
            return
        got, expected = self._route(sample)[0], self._reference.encode(sample)
        for i, text in enumerate(strings):
            if not np.array_equal(got.row(i), expected.row(i)):
                raise DataError(
                    f"gigatoken and tokenizers give different ids for {self.spec.name} on the "
                    f"document that begins {text[:80]!r}. Please report this. Until it is fixed, "
                    "`pip uninstall gigatoken` makes tokenmill use tokenizers alone."
                )

    @cached_property
    def _spellings(self) -> list[str]:
        """Regexes for the special tokens, one for each first character, which Arrow seeks fast."""
        added = self._reference.tokenizer.get_added_tokens_decoder().values()
        by_start: dict[str, list[str]] = {}
        for token in sorted(token.content for token in added if token.special):
            by_start.setdefault(token[0], []).append(re.escape(token))
        return [] if self._options["parse_special"] else ["|".join(g) for g in by_start.values()]

    @cached_property
    def _safe_cuts(self) -> SafeCuts:
        return SafeCuts(self._reference.tokenizer)

    def _parts(self, documents: Ragged) -> Iterator[Ragged]:
        done = 0
        for long in [*np.flatnonzero(documents.lengths > LONG_DOCUMENT).tolist(), len(documents)]:
            for batch in documents.span(done, long).batches(BATCH_BYTES):
                rows, slow = self._route(batch)
                self._slow[get_ident()] += slow
                yield rows.astype(self.dtype).framed(self._before, self._after)
            if long < len(documents):
                yield self._long(documents.row(long))
            done = long + 1

    def _long(self, text: npt.NDArray[np.uint8]) -> Ragged:
        slow = False

        def encode(pieces: Ragged) -> Ragged:
            nonlocal slow
            rows, routed = self._route(pieces)
            slow |= routed > 0
            return rows.astype(self.dtype)

        ids = bytearray(self._before.data)  # grows in place, where a concatenation would double it
        for part in self._safe_cuts.encode(text, FAST_PIECE if self._fast else SLOW_PIECE, encode):
            ids += part.data
        ids += self._after.data
        values = np.frombuffer(ids, self.dtype)
        self._slow[get_ident()] += slow
        return Ragged.from_lengths(values, [len(values)])

    def _route(self, texts: Ragged, narrow: bool = True) -> tuple[Ragged, int]:
        """Encode each text on the engine that is exact for it, and count those on `tokenizers`."""
        if self._fast is None:
            return self._in_pieces(texts, SLOW_PIECE, self._reference.encode), len(texts)
        rows, again = self._fast.encode(texts)
        if not again:
            return rows, 0
        doubtful = texts.take(again)
        if narrow:  # one odd character should not slow a whole book down
            redone = self._in_pieces(doubtful, NARROW_PIECE, lambda cut: self._route(cut, False)[0])
        else:
            redone = self._reference.encode(doubtful)
        return rows.replace(again, redone), len(again)

    def _in_pieces(self, texts: Ragged, size: int, encode: Callable[[Ragged], Ragged]) -> Ragged:
        """Run `encode` on the texts, first cutting each long one into pieces of about `size`."""
        long = np.flatnonzero(texts.lengths > 4 * size).tolist()
        if not long:
            return encode(texts)
        rows = [np.concatenate([*self._safe_cuts.encode(texts.row(i), size, encode)]) for i in long]
        blanks = Ragged.from_lengths(texts.values[:0], [0] * len(long))
        return encode(texts.replace(long, blanks)).replace(long, Ragged.from_rows(rows))
