"""Choose which parts of a masked source go into rows, so that no conversation is cut in silence.

A conversation that fits in a row stays whole. A longer one is dropped, truncated or split, as
`overlong` says. A part that holds no target is left out, so every row has one. Finding the targets
reads the mask once, which is a byte a token.
"""

from typing import Literal, NamedTuple, get_args

import numpy as np

from tokenmill.errors import UsageError
from tokenmill.formats.protocol import Tokens
from tokenmill.report import log
from tokenmill.stream.packing.pieces import Losses, Numbers
from tokenmill.tokens.compose import scan, span
from tokenmill.tokens.placement import edges_of

Overlong = Literal["drop", "truncate", "split"]
UNSET = "unset"  # the rule of a masked source for which the user has not given `overlong`


class KeptParts(NamedTuple):
    """The parts of conversations that go into rows. Each runs for a context, or to its end."""

    documents: Numbers  # the conversation of each part, counted from the first of `bounds`
    starts: Numbers
    losses: Losses


def parse_overlong(value: Overlong | None) -> Overlong | None:
    if value not in (None, *get_args(Overlong)):
        raise UsageError(f'overlong is {value!r}; it must be "drop", "truncate" or "split".')
    return value


def overlong_rule(tokens: Tokens, packing: str, given: str | None) -> str | None:
    """Return the rule for a source's long conversations, or None if it is not packed as such."""
    if tokens.mask is None or packing not in ("best-fit", "documents"):
        return None
    return given or UNSET


def refuse_unused_overlong(given: object, rules: list[str | None]) -> None:
    """Refuse an `overlong` that applies to none of the sources, which have these `rules`."""
    if given is not None and not any(rules):
        raise UsageError(
            'overlong applies only to a source with a loss mask, under packing="best-fit" or '
            '"documents", and there is no such source here. Leave it out.'
        )


def kept_parts(bounds: Numbers, mask: Tokens, context: int, overlong: str) -> KeptParts:
    """Cut the conversations with these `bounds` into parts of at most `context` tokens."""
    lengths = np.diff(bounds)
    is_long = lengths > context
    # A part's first token is only an input, so each part of a split begins with the last token of
    # the part before it. Every target is then trained on once.
    stride = max(context - 1, 1)
    if overlong == "split":
        counts = -(-np.maximum(lengths - 1, 0) // stride)
    else:
        counts = ((lengths > 1) & (~is_long | (overlong == "truncate"))).astype(np.int64)
    documents = np.repeat(np.arange(len(lengths)), counts)
    numbers = np.arange(len(documents)) - edges_of(counts)[documents]
    starts = bounds[documents] + numbers * stride
    stops = np.minimum(starts + context, bounds[documents + 1])

    seconds = np.minimum(bounds[:-1] + 1, bounds[1:])
    all_targets, targets = _count_targets(mask, [(seconds, bounds[1:]), (starts + 1, stops)])
    documents, starts, stops = (values[targets > 0] for values in (documents, starts, stops))
    kept_tokens = (stops - starts).sum() - np.count_nonzero(starts[1:] < stops[:-1])
    losses = Losses(
        overlong=int(is_long.sum()),
        lost_tokens=int(lengths.sum() - kept_tokens),
        lost_targets=int(all_targets.sum() - targets.sum()),
    )
    return KeptParts(documents, starts, losses)


def check_overlong(name: str, context: int, packing: str, count: int, total: int) -> None:
    """Refuse `count` long conversations of `total`, for which the user has given no rule."""
    fact = (
        f"{count:,} of the {total:,} conversations in the source {name!r} are longer than the "
        f"context of {context:,} tokens."
    )
    if packing == "documents":  # which is asked for by name, and means several rows for a long one
        log.warning('%s packing="documents" splits them, unless overlong says otherwise.', fact)
        return
    raise UsageError(
        f'{fact} Use a longer context, or pass overlong="drop" to leave them out, "truncate" to '
        'keep their beginnings, or "split" to go on in further rows, which lack what came before. '
        "A saved state keeps its own packing, whichever of these you pass."
    )


def _count_targets(mask: Tokens, ranges: list[tuple[Numbers, Numbers]]) -> list[Numbers]:
    """Count the targets in each of several lists of ascending ranges, in one scan of the mask."""
    offsets = [edges for pair in ranges for edges in pair]
    before = [np.zeros_like(edges) for edges in offsets]
    low = min((int(edges[0]) for edges in offsets if len(edges)), default=0)
    high = max((int(edges[-1]) for edges in offsets if len(edges)), default=0)
    total = 0
    for start, marks in scan(span(mask, low, high)) if low < high else ():
        first, found = low + start, np.flatnonzero(marks != 0)
        for edges, counts in zip(offsets, before, strict=True):
            inside = slice(*edges.searchsorted([first, first + len(marks)], "right"))
            counts[inside] = total + found.searchsorted(edges[inside] - first)
        total += len(found)
    return [stops - starts for starts, stops in zip(before[::2], before[1::2], strict=True)]
