"""Narrow an opened corpus to the splits, source and weights that a loader was asked for."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction

from tokenmill.errors import UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.order import exact_weights


def named_splits(opened: Mapping[str, Corpus]) -> Corpus:
    """Files given under a split's name are that split, whatever their own names suggest."""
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
        total = sum(map(len, sources.values())) or 1
        by_size = {name: Fraction(len(tokens), total) for name, tokens in sources.items()}
        weights = (opened[split].weights or by_size) | (weights or {})
    return Corpus(first.location, first.format, first.evidence, splits, weights, first.tokenizer)


def select(corpus: Corpus, source: str | None, weights: Mapping[str, float] | None) -> Corpus:
    """`weights` replace the corpus's own: a source that they leave out is excluded."""
    names = sorted({name for sources in corpus.splits.values() for name in sources})
    if weights is not None and (source is not None or not isinstance(weights, Mapping)):
        raise UsageError("Pass either source=NAME or weights={NAME: WEIGHT, ...}.")
    for name in [source] if source is not None else weights or ():
        if name not in names:
            raise UsageError(
                f"{corpus.location} has no source {name!r}. It has: {', '.join(names)}."
            )
    if source is not None:
        splits = {
            split: {source: sources[source]}
            for split, sources in corpus.splits.items()
            if source in sources
        }
        return replace(corpus, splits=splits, weights=None)
    return corpus if weights is None else replace(corpus, weights=exact_weights(weights))
