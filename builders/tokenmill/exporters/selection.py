"""Choose the splits, sources and order of an export, and refuse one that would lose data."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from tokenmill.errors import DataError, UsageError
from tokenmill.exporters import arrangement
from tokenmill.exporters.arrangement import DocumentOrder, Offer
from tokenmill.exporters.options import ExportOptions
from tokenmill.exporters.rescanned import Rescanned
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.manifest import NAME
from tokenmill.formats.protocol import Tokens
from tokenmill.order.weights import override_weights
from tokenmill.report import log
from tokenmill.splits import TEST, TRAIN, VALIDATION
from tokenmill.tokens import compose

_UINT16_IDS = 1 << 16
_HUGE = 1000  # data this many times the sample's size is rescanned, which saves holding its bounds
_SLOW_SHUFFLE = (
    "each row taken at random from a zarr array decodes a whole row of chunks. It is far faster "
    "to export the array as megatron first, and shuffle that."
)


def only_or_train(corpus: Corpus, split: str | None) -> str:
    """Return the split that was named, else the only one, else the training split."""
    if split is None:
        return next(iter(corpus.splits)) if len(corpus.splits) == 1 else TRAIN
    return corpus.split_named(split)


def role(corpus: Corpus, options: ExportOptions, split: str) -> str:
    """Name a split for a format whose file names are fixed.

    A third split, such as `test`, keeps its own name, so that it cannot replace training data.
    """
    third = options.split is not None and (split == TEST or TRAIN in corpus.splits)
    if split != VALIDATION and not third:
        return TRAIN
    if not NAME.fullmatch(split):
        raise UsageError(f"The split {split!r} cannot name a file. Export it as raw or megatron.")
    return split


def mix_weights(corpus: Corpus, options: ExportOptions) -> Mapping[str, Fraction] | None:
    """Return the weights that were given, with the corpus's own for sources that have none."""
    if options.weights is None:
        return corpus.weights if options.source is None else None
    names = corpus.sources(only_or_train(corpus, options.split))
    return override_weights(options.weights, names, corpus.weights)


def chosen_sources(corpus: Corpus, options: ExportOptions, split: str) -> dict[str, Tokens]:
    """Return the sources of `split` that the export holds.

    Weights describe the training mix. A held-out source that they do not name stays, as happens
    in a view that regroups only its training documents.
    """
    weights = mix_weights(corpus, options) or {}
    unnamed_stay = not weights or not _is_mixed(corpus, options, split)
    return {
        name: tokens
        for name, tokens in sorted(corpus.splits.get(split, {}).items())
        if options.source in (None, name) and weights.get(name, unnamed_stay)
    }


def _is_mixed(corpus: Corpus, options: ExportOptions, split: str) -> bool:
    """Tell whether weights cut `split`. Held-out data is whole unless it alone is asked for."""
    return split == TRAIN or (
        split == only_or_train(corpus, options.split) and options.weights is not None
    )


def _shares(corpus: Corpus, options: ExportOptions, split: str) -> Mapping[str, Fraction] | None:
    return mix_weights(corpus, options) if _is_mixed(corpus, options, split) else None


def choose_splits(corpus: Corpus, options: ExportOptions) -> list[str]:
    """Return the main split, then validation if the format holds both and no split was named."""
    main = only_or_train(corpus, options.split)
    corpus.sources(main, options.source)  # which refuses an unknown name
    if not any(map(len, chosen_sources(corpus, options, main).values())):
        raise DataError(f"The {main} split of {corpus.location} has no tokens to export.")
    if options.split is None and main != VALIDATION:
        held_out = any(map(len, chosen_sources(corpus, options, VALIDATION).values()))
        if held_out and options.format.both_splits:
            return [main, VALIDATION]
        if held_out:
            log.info("This is the %s split. --split validation exports the other.", main)
    return [main]


def refuse_losses(corpus: Corpus, options: ExportOptions, splits: Iterable[str]) -> None:
    """Refuse data that has more than a file of ids can hold: targets, or a loss mask."""
    _refuse_targets(corpus)
    if not options.drop_mask:
        for split in splits:
            sources = chosen_sources(corpus, options, split).values()
            refuse_lost_mask(sources, f"The {options.format.name} export")


def _refuse_targets(corpus: Corpus) -> None:
    if corpus.manifest and corpus.manifest.targets:
        raise UsageError(
            f"{corpus.location} holds features with a target each, and a token file has no place "
            "for targets. `tokenmill export --format parquet` keeps them."
        )


def refuse_lost_mask(sources: Iterable[Tokens], output: str) -> None:
    if any(tokens.mask is not None for tokens in sources):
        raise UsageError(
            f"{output} has no place for this data's loss mask, so a trainer would learn from "
            "every token, prompts included. Pass --drop-mask if you mean that. TokenStream and "
            "`export --format parquet` keep the mask."
        )


def output_dtype(source: Tokens, options: ExportOptions) -> np.dtype[Any]:
    vocabulary = source.vocab_size or 0
    if options.format.name == "nanogpt" and vocabulary > _UINT16_IDS and options.dtype != np.uint32:
        raise UsageError(
            f"The vocabulary has {vocabulary:,} ids, and stock nanoGPT reads uint16, which holds "
            f"{_UINT16_IDS:,}. Pass --dtype uint32, and change np.uint16 to np.uint32 in the "
            "get_batch of its train.py."
        )
    if options.dtype is not None:
        return options.dtype
    fits = 0 < vocabulary <= _UINT16_IDS and source.dtype != np.uint32
    narrow = options.format.name == "nanogpt" or source.dtype.itemsize <= 2 or fits
    return np.dtype("<u2" if narrow else "<u4")


def documented(corpus: Corpus, tokens: Tokens, limit: int | None) -> Tokens:
    """Give `tokens` document bounds. The delimiter that opens an llm.c file moves to its end."""
    unindexed = tokens.num_documents is None and len(tokens) > 1
    if corpus.format == "llmc" and unindexed and tokens[0] == tokens.eos_id != tokens[-1]:
        parts = compose.span(tokens, 1, len(tokens)), compose.span(tokens, 0, 1)
        tokens = compose.concatenate(parts)
    if unindexed and tokens.eos_id is not None and limit and len(tokens) > _HUGE * limit:
        return Rescanned(tokens, stretches=limit)
    return compose.with_bounds(tokens)


def is_shuffled(corpus: Corpus, options: ExportOptions, split: str) -> bool:
    """Tell whether the documents of `split` are shuffled.

    By default they are if the trainer reads in order or only a part is taken, because the first
    files of a corpus are a biased sample. Weights take a part of every source but the scarcest.
    """
    if options.shuffle or options.in_order:
        return options.shuffle
    sources = chosen_sources(corpus, options, split)
    if options.format.read_in_order:
        reason = f"Trainers read {options.format.name} files from start to end"
    elif token_limit(corpus, options, split):
        reason = "--tokens takes a part of the data"
    elif len(sources) > 1 and _shares(corpus, options, split):
        reason = "The weights take a part of the data"
    else:
        return False
    for tokens in sources.values():
        if tokens.num_documents is None and tokens.eos_id is None:
            raise UsageError(
                f"{reason}, so its documents are shuffled. But there is no index and no known EOS "
                f"in {corpus.location}. Pass --eos-id, or --in-order to keep the stored order."
            )
        if _is_slow_to_shuffle(tokens):
            raise UsageError(
                f"{reason}, so its documents are shuffled. But {_SLOW_SHUFFLE} Pass --in-order "
                "if the array is shuffled already, or --shuffle to go ahead."
            )
    return True


def _is_slow_to_shuffle(tokens: Tokens) -> bool:
    return len(tokens) > 2 * (tokens.info.block_tokens or len(tokens))


def warn_of_slow_shuffle(sources: Iterable[Tokens]) -> None:
    if any(map(_is_slow_to_shuffle, sources)):
        log.warning("This will be slow: %s", _SLOW_SHUFFLE)


def arrange(corpus: Corpus, options: ExportOptions, split: str) -> DocumentOrder:
    sources, shuffle = chosen_sources(corpus, options, split), is_shuffled(corpus, options, split)
    if shuffle:
        warn_of_slow_shuffle(sources.values())
    elif options.seed and split == only_or_train(corpus, options.split):
        raise UsageError("--seed chooses a shuffle, and this export has none. Pass --shuffle too.")
    needs_documents = shuffle or len(sources) > 1 or options.format.needs_documents
    offered, limit = {}, token_limit(corpus, options, split)
    for name, tokens in sources.items():
        if tokens.num_documents is None and not needs_documents:
            offered[name] = arrangement.whole(tokens, limit)
        elif shuffle:
            tokens = documented(corpus, tokens, limit)
            offered[name] = arrangement.shuffled(tokens, options.seed, name, limit)
        else:
            offered[name] = arrangement.in_order(documented(corpus, tokens, limit))
    return interleave(corpus, options, split, offered)


def token_limit(corpus: Corpus, options: ExportOptions, split: str) -> int | None:
    return options.tokens if split == only_or_train(corpus, options.split) else None


def _bos_is_eos(corpus: Corpus) -> bool:
    """Tell whether every document has the same delimiter at both ends."""
    manifest = corpus.origin
    return (
        manifest is not None and manifest.bos_id is not None and manifest.bos_id == manifest.eos_id
    )


def interleave(
    corpus: Corpus, options: ExportOptions, split: str, offered: Mapping[str, Offer]
) -> DocumentOrder:
    """Mix the offered sources, and warn if the mix ends early."""
    weights = _shares(corpus, options, split)
    if weights and (empty := [name for name, offer in offered.items() if not offer.size]):
        raise DataError(
            f"The source {empty[0]} has nothing to export, so the mix cannot hold its share. "
            f"Leave it out with --weight {empty[0]}=0."
        )
    limit = token_limit(corpus, options, split)
    without_eos = options.format.name == "llmc" and _bos_is_eos(corpus)
    result = DocumentOrder(offered, weights, limit, without_eos)
    if result.ran_out:
        log.warning(
            "The source %s ran out, so the mix stops at %s tokens. The other sources have %s more; "
            "--weight changes the shares.",
            *(result.ran_out, f"{result.size:,}", f"{result.left_over:,}"),
        )
    elif limit and result.size < limit:
        log.warning(
            "There are only %s of the %s tokens asked for.", f"{result.size:,}", f"{limit:,}"
        )
    return result


def joined(corpus: Corpus, split: str | None, source: str | None) -> Tokens:
    """Join a split's sources as `open_tokens` does. A ranges file counts in this sequence."""
    _refuse_targets(corpus)
    return compose.concatenate(list(corpus.sources(only_or_train(corpus, split), source).values()))
