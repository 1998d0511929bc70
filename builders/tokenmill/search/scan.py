"""Search a source block by block, and say in which document each match lies."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tokenmill.counts import cores
from tokenmill.formats.protocol import Tokens
from tokenmill.search.needle import Match, Needle
from tokenmill.storage import pool
from tokenmill.storage.read_ahead import ReadAhead

BLOCK_TOKENS = 1 << 21
_MOST_THREADS = 8


class Found(NamedTuple):
    """One match: the tokens from `start` to `stop - 1`, and the document that holds them."""

    document: int | None  # None if nothing says where documents end
    start: int
    stop: int
    within: range  # the tokens of its document, or of the whole source if that is not known


def search(
    tokens: Tokens, needle: Needle, eos_id: int | None, advance: Callable[[int], object]
) -> Iterator[Found]:
    """Yield the matches in order. Data with no index is numbered as if cut after each EOS."""
    indexed = tokens.num_documents is not None
    size = max(BLOCK_TOKENS, tokens.info.block_tokens or 0)

    def in_block(start: int) -> tuple[list[Match], list[int], int]:
        """Return a block's matches, the EOSes in it before each match, and its EOSes in all."""
        first = max(start - needle.reach, 0)
        ids = tokens[first : start + size + needle.reach]
        matches = [
            match._replace(start=first + match.start, stop=first + match.stop)
            for match in needle.matches(ids)
            if start <= first + match.start < start + size
        ]
        if indexed or eos_id is None:
            return matches, [], 0
        (ends,) = (ids[start - first :][:size] == eos_id).nonzero()
        return matches, ends.searchsorted([m.start - start for m in matches]).tolist(), len(ends)

    starts, ahead = range(0, len(tokens), size), ReadAhead(tokens)
    ended, document, within = 0, None, range(0 if indexed else len(tokens))
    blocks = pool.ahead(in_block, starts, min(cores(), _MOST_THREADS))
    for start, (matches, before, ends) in zip(starts, blocks, strict=True):
        ahead.reached(start + size)
        for number, match in enumerate(matches):
            if before:
                document = ended + before[number]
            elif match.start not in within:
                document = tokens.document_at(match.start)
                within = range(*tokens.bounds(document, document + 1).tolist())
            begins_well = not match.joined_before or match.start == within.start
            ends_well = match.stop == within.stop or (
                match.stop < within.stop and not match.joined_after
            )
            if begins_well and ends_well:
                yield Found(document, match.start, match.stop, within)
        ended += ends
        advance(min(size, len(tokens) - start))
