"""The page of a dataset or a view: its sources, lengths, columns, samples and what was removed."""

from typing import Any, NamedTuple

from tokenmill.formats.corpus import Corpus
from tokenmill.formats.protocol import Tokens
from tokenmill.pages.removals import TOKENS_SHOWN, Only, removals
from tokenmill.pages.sample import PageSample, sample_columns
from tokenmill.pages.spread import spread_of
from tokenmill.pages.writing import write_page
from tokenmill.search.passages import Passage
from tokenmill.splits import TRAIN
from tokenmill.tokenizer import TokenizerSpec
from tokenmill.tokens.vocabulary import tokenizer_of

_SAMPLES = 12  # documents in all, though every source has at least one
_AT_A_LEVEL, _TOKENS_AT_A_LEVEL = 3, 120  # documents that a bar opens to, and tokens of each


class Level(NamedTuple):
    """One bar of a chart, with some of its documents."""

    label: str
    documents: int
    below: float | None  # the share of documents in earlier bars, if the bars are in order
    samples: list[tuple[str, Passage]]


def write_dataset_page(
    location: str, corpus: Corpus, summary: dict[str, Any], tokenizer: Any, only: Only
) -> None:
    split = TRAIN if TRAIN in corpus.splits else next(iter(corpus.splits))
    sources, spec = corpus.sources(split), None
    if summary["sample"]["text"] is not None:
        spec = tokenizer_of(corpus.all_tokens()[0], corpus.tokenizer, tokenizer)
    names = sorted({name for of in corpus.splits.values() for name in of})
    each = max(_SAMPLES // len(sources), 1)
    sample = sample_columns(sources if "columns" in summary else {})
    bins = summary["lengths"]["bins"] if summary["lengths"] else []
    write_page(
        location,
        "dataset.html",
        found=summary,
        numbers={name: number for number, name in enumerate(names)},
        lengths=[Level(f"{b['from']:,} to {b['to']:,}", b["documents"], None, []) for b in bins],
        sampled_split=split,
        sampled=len(sample.documents),
        types={name: column.type for name, column in sample.columns.items()},
        charts={name: _levels(sample, name, sources, spec) for name in sample.columns},
        samples=[(name, p) for name, own in sources.items() for p in _samples(own, each, spec)],
        removals=removals(corpus, only, spec),
    )


def _evenly(count: int, total: int) -> list[int]:
    """Choose up to `count` of `total` numbers, each from the middle of an equal stretch."""
    return sorted({(2 * n + 1) * total // (2 * count) for n in range(count if total else 0)})


def _samples(tokens: Tokens, count: int, spec: TokenizerSpec | None) -> list[Passage]:
    if tokens.num_documents is not None:
        numbers = _evenly(count, tokens.num_documents)
        return [Passage.of_document(tokens, number, spec, TOKENS_SHOWN) for number in numbers]
    starts = sorted({n * len(tokens) // count for n in range(count if len(tokens) else 0)})
    return [Passage(tokens, at, min(at + TOKENS_SHOWN, len(tokens)), None, spec) for at in starts]


def _levels(
    sample: PageSample, name: str, sources: dict[str, Tokens], spec: TokenizerSpec | None
) -> list[Level]:
    def document(place: int) -> tuple[str, Passage]:
        source, number = sample.sources[place], sample.documents[place]
        return source, Passage.of_document(sources[source], number, spec, _TOKENS_AT_A_LEVEL)

    (bars, is_ordered), levels, below = spread_of(sample, name), [], 0.0
    for label, documents, members in bars:
        places = members[_evenly(_AT_A_LEVEL, len(members))].tolist()
        share = below if is_ordered else None
        levels.append(Level(label, round(documents), share, list(map(document, places))))
        below += documents / sample.weights.sum()
    return levels
