"""Narrow an opened corpus to the splits, source and weights that a loader was asked for."""

from collections.abc import Mapping
from dataclasses import replace

from tokenmill.errors import UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.order.weights import check_sources, replace_weights, shares_of


def named_splits(opened: Mapping[str, Corpus]) -> Corpus:
    """Join data that was given by split. That name decides, whatever the files' names suggest."""
    first = next(iter(opened.values()))
    if "" in opened:
        return first
    splits = {
        split: corpus.sources(next(iter(corpus.splits)) if len(corpus.splits) == 1 else split)
        for split, corpus in opened.items()
    }
    weights = first.weights
    for split, sources in splits.items() if weights else ():
        # A source without a weight would be left out.
        by_size = shares_of({name: len(tokens) for name, tokens in sources.items()})
        weights = (opened[split].weights or by_size) | (weights or {})
    return Corpus(first.location, first.format, first.evidence, splits, weights, first.tokenizer)


def choose_sources(
    corpus: Corpus, source: str | None, weights: Mapping[str, float] | None
) -> Corpus:
    """Keep one `source`, or set new `weights`, which exclude any source that they leave out."""
    names = sorted({name for sources in corpus.splits.values() for name in sources})
    if weights is not None and (source is not None or not isinstance(weights, Mapping)):
        raise UsageError("Pass either source=NAME or weights={NAME: WEIGHT, ...}.")
    if source is not None:
        check_sources([source], names)
        splits = {
            split: {source: sources[source]}
            for split, sources in corpus.splits.items()
            if source in sources
        }
        return replace(corpus, splits=splits, weights=None)
    return corpus if weights is None else replace(corpus, weights=replace_weights(weights, names))
