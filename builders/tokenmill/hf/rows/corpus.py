"""Choose the kind of rows that stored tokens give, and make the tables of each split."""

from collections.abc import Mapping
from dataclasses import replace

from tokenmill.errors import UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.protocol import Tokens
from tokenmill.hf.rows.packed import PackedTables
from tokenmill.hf.rows.protocol import SplitTables
from tokenmill.hf.rows.stored import DocumentTables, RowOptions, TokenTables, Weights, WindowTables
from tokenmill.report import log
from tokenmill.tokens.kept_columns import column_schema


def token_tables(
    sources: Mapping[str, Tokens], weights: Weights, options: RowOptions
) -> TokenTables:
    if options.context is None:
        return DocumentTables(sources, weights, options)
    return (PackedTables if options.masked else WindowTables)(sources, weights, options)


def corpus_tables(corpus: Corpus, options: RowOptions) -> dict[str, SplitTables]:
    """Make the tables of each split that has rows, all with the same columns."""
    several = len({name for sources in corpus.splits.values() for name in sources}) > 1
    parts = corpus.all_tokens()
    masked = any(tokens.mask is not None for tokens in parts)
    if options.overlong and not (masked and options.context):
        raise UsageError(
            "overlong applies only to data with a loss mask, in a config with a context size. "
            "Leave it out."
        )
    kept = None if options.context else column_schema(parts)
    options = replace(options, src=several, masked=masked, kept=kept)
    splits: dict[str, SplitTables] = {}
    for split, sources in corpus.splits.items():
        tables = token_tables(sources, corpus.weights, options) if sources else None
        if tables and tables.rows:
            splits[split] = tables
        else:
            log.warning("The %s split is too short for one row, and is left out.", split)
    if not splits and masked and options.context:
        raise UsageError(
            f"{corpus.location} gives no rows: no conversation with a target fits in "
            f"{options.context:,} tokens. Choose a larger context."
        )
    if not splits:
        size = max((len(t) for s in corpus.splits.values() for t in s.values()), default=0)
        raise UsageError(
            f"{corpus.location} gives no rows: its longest source has {size:,} tokens. "
            "Choose a smaller context."
        )
    return splits
