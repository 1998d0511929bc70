"""The page of a dataset or a view: its sources, lengths, columns, samples and what was removed."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tokenmill.curate.removed import read_removed
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.protocol import Tokens
from tokenmill.pages.writing import write_page
from tokenmill.report import as_one_line
from tokenmill.search.passages import Passage
from tokenmill.splits import TRAIN
from tokenmill.tokenizer import TokenizerSpec, load_tokenizer
from tokenmill.tokens.compose import concatenate, with_bounds
from tokenmill.tokens.kept_columns import column_values

_TOKENS_SHOWN = 400
_SAMPLES, _REMOVALS = 12, 8  # in all, though every source has one; and for each reason
_RUNS, _RUN = 40, 500  # of documents, whose columns are read
_BARS = 12

Bars = list[tuple[str, int]]


def write_dataset_page(
    location: str, corpus: Corpus, summary: dict[str, Any], tokenizer: Any
) -> None:
    spec = None
    if summary["sample"]["text"] is not None:
        spec = load_tokenizer(corpus.tokenizer if tokenizer is None else tokenizer, need_eos=False)
    sources = corpus.sources(TRAIN if TRAIN in corpus.splits else next(iter(corpus.splits)))
    names = sorted({name for of in corpus.splits.values() for name in of})
    each = max(_SAMPLES // len(sources), 1)
    values = _sampled_columns(concatenate(list(sources.values())))
    bins = summary["lengths"]["bins"] if summary["lengths"] else []
    write_page(
        location,
        "dataset.html",
        found=summary,
        numbers={name: number for number, name in enumerate(names)},
        lengths=[(f"{one['from']:,} to {one['to']:,}", one["documents"]) for one in bins],
        sampled=len(values),
        spreads={n: _spread([row.get(n) for row in values]) for n in summary.get("columns", ())},
        samples=[(name, p) for name, own in sources.items() for p in _samples(own, each, spec)],
        removals=_removals(corpus, spec),
    )


def _evenly(count: int, total: int) -> list[int]:
    return sorted({number * total // count for number in range(count if total else 0)})


def _document(tokens: Tokens, number: int, spec: TokenizerSpec | None) -> Passage:
    start, stop = tokens.bounds(number, number + 1).tolist()
    return Passage(tokens, start, stop, number, spec, _TOKENS_SHOWN)


def _samples(tokens: Tokens, count: int, spec: TokenizerSpec | None) -> list[Passage]:
    if tokens.num_documents is not None:
        return [_document(tokens, n, spec) for n in _evenly(count, tokens.num_documents)]
    starts = _evenly(count, len(tokens))
    return [Passage(tokens, at, min(at + _TOKENS_SHOWN, len(tokens)), None, spec) for at in starts]


def _sampled_columns(tokens: Tokens) -> list[dict[str, Any]]:
    total = tokens.num_documents or 0
    runs = (range(first, min(first + _RUN, total)) for first in _evenly(_RUNS, total))
    return column_values(tokens, sorted({number for run in runs for number in run}))


def _spread(values: Sequence[Any]) -> Bars:
    """A histogram of numbers that take many values. Of anything else, the commonest values."""
    numbers = np.array([one for one in values if type(one) in (int, float)], np.float64)
    numbers = numbers[np.abs(numbers) < 1e300]
    if len(np.unique(numbers)) > _BARS:
        edges = np.linspace(numbers.min(), numbers.max(), _BARS + 1)
        counts, edges = np.histogram(numbers, edges if (numbers % 1).any() else edges.round())
        labels = (f"{low:,.6g} to {high:,.6g}" for low, high in pairwise(edges))
        bars, rest = list(zip(labels, counts.tolist(), strict=True)), "null or not finite"
    else:
        tally = Counter(one if isinstance(one, str) else as_one_line(one) for one in values)
        bars, rest = tally.most_common(_BARS), f"{len(tally) - _BARS:,} other values"
    left = len(values) - sum(count for _, count in bars)
    return [*bars, (rest, left)] if left else bars


def _removals(corpus: Corpus, spec: TokenizerSpec | None) -> dict[str, list[dict[str, Any]]]:
    """The first few documents that went for each reason, with the evidence."""
    if corpus.view is None or corpus.base is None:
        return {}
    import pyarrow.compute as pc

    found: dict[str, list[dict[str, Any]]] = {reason: [] for reason in corpus.view.removed}
    for batch in read_removed(corpus):
        for reason, rows in found.items():
            own = batch.filter(pc.equal(batch["reason"], reason))
            rows += own.slice(0, _REMOVALS - len(rows)).to_pylist()
        if all(len(rows) == _REMOVALS for rows in found.values()):
            break
    base, indexed = corpus.base, {}

    def passage(split: str, source: str, number: int) -> Passage:
        if (split, source) not in indexed:
            indexed[split, source] = with_bounds(base.splits[split][source])
        return _document(indexed[split, source], number, spec)

    for row in (row for rows in found.values() for row in rows):
        own = passage(row["split"], row["source"], row["document"])
        start = own.start + max((row["offset"] or 0) - _TOKENS_SHOWN // 10, 0)
        row["passage"] = Passage(own.tokens, start, own.stop, own.document, spec, _TOKENS_SHOWN)
        twin = row["twin_split"], row["twin_source"], row["twin_document"]
        is_elsewhere = twin[2] is None or row.get("twin_path")
        row["twin"] = None if is_elsewhere else passage(*twin)
    return found
