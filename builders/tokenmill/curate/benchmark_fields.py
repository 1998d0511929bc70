"""Tell a benchmark's questions, answers, other texts and metadata apart.

What a field's values look like decides most of it, so a file with no header, or with names in
another language, is read as well. Names settle what the values leave open.
"""

import re
from collections.abc import Iterable, Sequence
from enum import StrEnum
from statistics import fmean
from typing import NamedTuple

from tokenmill.curate.benchmark_items import QUESTION_NAMES, Item, Value, name_words
from tokenmill.curate.leak_rules import URL

_SAMPLE = 2000  # values of a field that are looked at
_SENTENCE, _PASSAGE = 20, 300  # mean bytes
# One ASCII word with a digit or a separator inside, such as Mercury_7027230, or a path or a hash.
_IDENTIFIER = re.compile(r"(?=.*[A-Za-z])(?=.+[\d_/~-].)[\w./~:@#-]{5,}", re.ASCII)
_METADATA_NAMES = frozenset(
    """id ids idx index uid uuid guid url urls link links canary license licence citation bibtex
    author authors filename category subject split""".split()  # noqa: SIM905
)
_VERDICTS = frozenset({"yes", "no", "maybe", "true", "false"})
_CONTEXT_NAMES = frozenset(
    "context passage article title explanation rationale support hint concept".split()  # noqa: SIM905
)
_ANSWER_NAMES = frozenset(
    """answer answers choice choices option options ending endings distractor sol solution target
    targets""".split()  # noqa: SIM905
)


class FieldKind(StrEnum):
    QUESTION = "question"
    ANSWER = "answer"  # or a choice; sought after a short question, and alone if it is long
    TEXT = "text"  # sought alone, if it is long
    METADATA = "metadata"  # not sought


class Field(NamedTuple):
    kind: FieldKind  # what the field is where it is not the question
    rank: tuple[float, ...]  # of an item's fields, the one with the least is its question


def fields_of(items: Sequence[Item]) -> dict[str, Field]:
    """Describe each field of the items of one file."""
    columns: dict[str, list[Value]] = {}
    for item in items:
        for value in item:
            columns.setdefault(value.field, []).append(value)
    return {
        name: _field(name, values[:: -(-len(values) // _SAMPLE)], len(values) > len(items), place)
        for place, (name, values) in enumerate(columns.items())
    }


def _field(name: str, values: Sequence[Value], is_list: bool, place: int) -> Field:
    texts = [text for value in values if (text := value.text.strip())] or [""]
    words, last_key = name_words(name), name_words(name.rpartition(".")[2])
    size, distinct = fmean(len(text.encode(errors="replace")) for text in texts), len(set(texts))
    are_numbers = _mostly(text.isdigit() for text in texts)
    # A label is one of a few values, such as the letter of the right choice, or an instruction.
    is_label = distinct * 10 <= len(texts) and (distinct <= 10 or not are_numbers)
    is_label |= distinct <= 6 and distinct * 3 <= len(texts)
    is_answer = not _ANSWER_NAMES.isdisjoint(words)

    if is_answer and {text.lower() for text in texts} <= _VERDICTS:
        kind = FieldKind.ANSWER
    elif (
        _mostly(_is_address(text) for text in texts)
        or (not is_answer and _mostly(_IDENTIFIER.fullmatch(text) for text in texts))
        or (last_key and last_key[-1] in _METADATA_NAMES)
        or (name.partition(".")[0].lower() in ("meta", "metadata") and size < _PASSAGE)
        or (are_numbers and _counts_up(texts))
        or (is_label and size < _SENTENCE)
    ):
        kind = FieldKind.METADATA
    elif is_label or size > _PASSAGE or values[0].is_inherited or _CONTEXT_NAMES & {*last_key}:
        kind = FieldKind.TEXT
    elif are_numbers and last_key[-1:] != words[:1] and not is_list:
        kind = FieldKind.METADATA  # a number about an answer, such as its place in the passage
    else:
        kind = FieldKind.ANSWER

    named = [n for n, each in enumerate(QUESTION_NAMES) if last_key in ((each,), (each, "text"))]
    is_unfit = kind == FieldKind.METADATA or is_label or values[0].is_inherited
    asks = _mostly(text.endswith(("?", "？", "؟")) for text in texts)
    is_aside = is_answer or bool(_CONTEXT_NAMES & {*last_key})
    by_name = min(named, default=len(QUESTION_NAMES))
    is_slight = size < _SENTENCE or 2 * distinct < len(texts)
    return Field(kind, (is_unfit, by_name, not asks, is_aside, is_list, is_slight, place))


def _mostly(flags: Iterable[object]) -> bool:
    return fmean(map(bool, flags)) > 0.5


def _is_address(text: str) -> bool:
    """Tell whether a text is urls and little else."""
    return ("://" in text or "www." in text) and 2 * len(URL.sub("", text)) < len(text)


def _counts_up(texts: Sequence[str]) -> bool:
    """Tell whether the texts number their rows."""
    numbers = [(len(text), text) for text in texts]
    return len(numbers) > 5 and numbers == sorted(set(numbers))
