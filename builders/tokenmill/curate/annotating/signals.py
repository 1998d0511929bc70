"""`annotate --signals`: the shares behind Gopher's and FineWeb's rules, and the first rule broken.

`text_counts.py` does the counting. docs/quality.md defines each signal.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.curate.annotating.text_counts import REPEATED_SIZES, TOP_SIZES, count_texts
from tokenmill.documents import arrays
from tokenmill.ragged import Ragged, arrow_numbers
from tokenmill.tokenizer.decoding import body_ranges

if TYPE_CHECKING:
    from tokenmill.tokenizer.decoding import Decoder

FLAW = "flaw"

_VERSION = 1  # of the definitions, so that a run does not resume one that had others
_COUNTS = ("bytes", "words", "lines", "stop_words")
_GRAMS = [f"top_{n}gram" for n in TOP_SIZES] + [f"repeated_{n}grams" for n in REPEATED_SIZES]
_RATIOS = {  # each is one of the counts of `count_texts` over another
    "word_length": ("characters", "words"),
    "alphabetic_words": ("alphabetic_words", "words"),
    "hashes_per_word": ("hashes", "words"),
    "ellipses_per_word": ("ellipses", "words"),
    "newlines_per_word": ("newlines", "words"),
    "bullet_lines": ("bullet_lines", "lines"),
    "ellipsis_lines": ("ellipsis_lines", "lines"),
    "punctuated_lines": ("punctuated_lines", "lines"),
    "short_lines": ("short_lines", "lines"),
    "repeated_lines": ("repeated_lines", "lines"),
    "repeated_line_chars": ("repeated_line_chars", "characters"),
    "repeated_paragraphs": ("repeated_paragraphs", "paragraphs"),
    "repeated_paragraph_chars": ("repeated_paragraph_chars", "characters"),
    **{name: (name, "characters") for name in _GRAMS},
}
SCHEMA = pa.schema(
    [
        *((name, pa.int64()) for name in _COUNTS),
        *((name, pa.float32()) for name in _RATIOS),
        (FLAW, pa.string()),
    ]
)


class Rule(NamedTuple):
    """A document has the flaw `name` if `breaks(its signal, limit)`."""

    name: str
    signal: str
    breaks: Callable[[Any, Any], Any]
    limit: float


def _at_most(signal: str, limit: float, name: str | None = None) -> Rule:
    return Rule(name or signal, signal, operator.gt, limit)


def _at_least(signal: str, limit: float, name: str) -> Rule:
    return Rule(name, signal, operator.lt, limit)


RULES = [
    # Gopher's quality rules.
    _at_least("words", 50, "few_words"),
    _at_most("words", 100_000, "many_words"),
    _at_most("hashes_per_word", 0.1),
    _at_most("ellipses_per_word", 0.1),
    _at_most("bullet_lines", 0.9),
    _at_most("ellipsis_lines", 0.3),
    _at_least("alphabetic_words", 0.8, "few_alphabetic_words"),
    # Gopher's repetition rules.
    _at_most("repeated_paragraphs", 0.3),
    _at_most("repeated_paragraph_chars", 0.2),
    _at_most("repeated_lines", 0.3),
    _at_most("repeated_line_chars", 0.2),
    *map(_at_most, _GRAMS, (0.2, 0.18, 0.16, 0.15, 0.14, 0.13, 0.12, 0.11, 0.1)),
    # FineWeb's line rules.
    _at_most("short_lines", 0.67),
    _at_most("repeated_line_chars", 0.01, "some_repeated_lines"),
    _at_most("newlines_per_word", 0.3),
    _at_least("punctuated_lines", 0.12, "few_punctuated_lines"),
    # Gopher's rules for English alone come last, so that they hide no other flaw.
    _at_least("word_length", 3, "short_words"),
    _at_most("word_length", 10, "long_words"),
    _at_least("stop_words", 2, "few_stop_words"),
]
_FLAWS = arrays.from_bytes([*(rule.name.encode() for rule in RULES), None]).cast(pa.string())


def signals_of(texts: Ragged) -> pa.Table:
    """Return a row of `SCHEMA` for each of `texts`, which are valid UTF-8."""
    counts = count_texts(texts) | {"bytes": texts.lengths}
    signals: dict[str, NDArray[Any]] = {name: counts[name] for name in _COUNTS}
    for name, (part, whole) in _RATIOS.items():
        signals[name] = (counts[part] / np.maximum(counts[whole], 1)).astype(np.float32)
    # The limits are rounded as the shares are, so a rule says what the same test in SQL would.
    broken = [rule.breaks(signals[rule.signal], np.float32(rule.limit)) for rule in RULES]
    first = np.argmax([*broken, np.ones(len(texts), np.bool_)], 0)
    columns = [*map(arrow_numbers, signals.values()), arrays.take(_FLAWS, first)]
    return pa.Table.from_arrays(columns, schema=SCHEMA)


@dataclass(frozen=True)
class Signals:
    """The `Measure` that decodes documents and gives their signals."""

    decoder: "Decoder"
    schema = SCHEMA

    @property
    def key(self) -> Any:
        return [_VERSION, self.decoder.spec.identity]

    def __call__(self, documents: Ragged) -> pa.Table:
        ids, spec = documents.values, self.decoder.spec
        bodies = body_ranges(ids, documents.offsets, spec.eos_id, spec.bos_id)
        return signals_of(self.decoder.utf8(ids, *bodies))
