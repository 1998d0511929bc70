"""Fetch a source's rows, tell storage which come next, and refuse a cache that would thrash.

Hints change how soon tokens arrive and never which ones. A block shuffle asks for its window and
the next one, in-order reading for the stretch ahead, and any other shuffle for single rows.
"""

from collections.abc import Callable, Iterable, Mapping

from tokenmill.counts import format_bytes
from tokenmill.errors import UsageError
from tokenmill.formats import zarr_blocks
from tokenmill.formats.protocol import Ids
from tokenmill.order.shuffle import Window
from tokenmill.report import log
from tokenmill.storage.checksums import BLOCK
from tokenmill.storage.read_ahead import ReadAhead, tokens_ahead
from tokenmill.stream.pieces import Numbers, Pieces
from tokenmill.stream.source import Source

Fetch = Callable[[], tuple[Pieces, Ids]]  # waits for rows that were asked for

_DECODED_TOKENS = 1 << 26  # a reader of compressed blocks keeps this many, or two blocks
_SLACK = 1.25  # ranks do not leave a window at the same moment


def check_cache(sources: list[Source], boundaries: bool = False) -> None:
    """Refuse a disk cache that cannot hold what these sources keep coming back to."""
    _check_decoded([source for source in sources if source.tokens.info.block_tokens])
    cached, limit = _cached(sources)
    needed = sum(map(_working_set, cached))
    if limit and needed > limit:
        scattered = any(source.order.mode is True for source in cached)
        raise UsageError(
            f"The cache is limited to {format_bytes(limit)}, but this shuffle keeps coming back to "
            f"{format_bytes(needed)} of remote data, which would be fetched again and again. Pass "
            + ('shuffle="blocks", or ' if scattered else "")
            + f"a cache_limit of at least {needed:_}, or download the data first."
        )


def _cached(sources: Iterable[Source]) -> tuple[list[Source], int | None]:
    """The sources whose rows are read from the disk cache, and its limit."""
    cached = [s for s in sources if s.tokens.info.remote and not s.tokens.info.block_tokens]
    limits = [s.tokens.info.cache_limit for s in cached if s.tokens.info.cache_limit]
    return cached, min(limits, default=None)


def _has_room_for_next_windows(sources: Iterable[Source]) -> bool:
    cached, limit = _cached(source for source in sources if source.rows)
    whole = sum(_bytes(source, len(source.tokens)) for source in cached)
    return not limit or limit >= min(whole, 2 * sum(map(_working_set, cached)))


def _check_decoded(sources: list[Source]) -> None:
    held = sum(
        _bytes(s, s.tokens.info.block_tokens or 0) * s.order.window
        for s in sources
        if s.order.mode == "blocks"
    )
    scattered = sum(_bytes(s, len(s.tokens)) for s in sources if s.order.mode is True)
    if held + scattered > zarr_blocks.BUDGET and (scattered or len(sources) > 1):
        log.warning(
            "This stream keeps coming back to %s of compressed arrays, but only %s stay decoded, "
            "so it will be very slow. Use %s, or copy them with `tokenmill build`.",
            format_bytes(held + scattered),
            format_bytes(zarr_blocks.BUDGET),
            "shuffle=True" if scattered else "fewer arrays",
        )


def _bytes(source: Source, tokens: int) -> int:
    return tokens * source.tokens.dtype.itemsize


def _working_set(source: Source) -> int:
    whole, order = _bytes(source, len(source.tokens)), source.order
    if order.mode is True:
        return whole
    if order.mode is False:
        return min(whole, 4 * BLOCK)
    block = _bytes(source, len(source.tokens) * order.block_rows // order.n) + BLOCK
    return min(whole, int(_SLACK * order.window * block))


class RowFetcher:
    """Reads rows of one of `sources`. It will give no row from the ordinal `end` on."""

    def __init__(
        self, source: Source, end: int, by_document: bool, sources: Mapping[int, Source]
    ) -> None:
        self.source, self._end, self._by_document = source, end, by_document
        self._sources = sources
        self._is_cached = bool(_cached([source])[0])
        self._hinted = range(0)  # nothing new is worth saying while the reader is among these
        self._in_pass: tuple[int, ReadAhead] | None = None

    def start(self, rows: Numbers) -> Fetch:
        """Ask for these rows side by side rather than one after another."""
        tokens = self.source.packer.tokens
        pieces = self.source.packer.locate(rows, self._by_document)
        if self._is_cached:
            for start, length in zip(pieces.starts.tolist(), pieces.lengths.tolist(), strict=True):
                tokens.prefetch(start, start + length)
        return lambda: (pieces, pieces.read(tokens))

    def steps_ahead(self, batch_rows: int) -> int:
        """How many steps early its rows should be started."""
        return int(self._is_cached and self.source.order.mode is True)

    def reached(self, ordinal: int) -> None:
        """The reader is done with all that comes before `ordinal`."""
        if self.source.order.mode is True or ordinal in self._hinted:
            return
        if self.source.order.mode is False:
            self._in_order(ordinal)
        elif self.source.tokens.info.block_tokens:
            self._decoded_windows(ordinal)
        else:
            self._cached_windows(ordinal)

    def _in_order(self, ordinal: int) -> None:
        source, packer, readers = self.source, self.source.packer, len(self._sources)
        done, row = divmod(ordinal, source.rows)
        in_pass = self._in_pass
        if in_pass is None or in_pass[0] != done:
            rest = range(row, max(min(self._end - done * source.rows, source.rows), row + 1))
            in_pass = done, ReadAhead(source.tokens, packer.extent(rest)[1], readers)
            self._in_pass = in_pass
        in_pass[1].reached(packer.extent(range(row, row + 1))[1])
        nearest = tokens_ahead(source.tokens.info, readers=readers)
        self._hinted = range(ordinal, ordinal + nearest // (4 * packer.context) + 1)

    def _cached_windows(self, ordinal: int) -> None:
        # The next window waits until half way: a first batch then fetches little, and the slowest
        # rank has left the window that it will push out.
        window = self.source.order.window_at(ordinal)
        middle = len(window.ordinals) // 2
        early = ordinal < window.ordinals[middle]
        self._hinted = window.ordinals[:middle] if early else window.ordinals[middle:]
        self._hint(self._extents(window))
        if not early and _has_room_for_next_windows(self._sources.values()):
            self._hint(self._following(window))

    def _decoded_windows(self, ordinal: int) -> None:
        window = self.source.order.window_at(ordinal)
        self._hinted = window.ordinals
        size = self.source.tokens.info.block_tokens or 1
        extents = self._extents(window) + self._following(window)
        blocks = {n for start, stop in extents for n in range(start // size, -(-stop // size))}
        if len(blocks) * size <= max(2 * size, _DECODED_TOKENS):  # or they push each other out
            self._hint(extents)

    def _following(self, window: Window) -> list[tuple[int, int]]:
        ordinal = window.ordinals.stop
        return self._extents(self.source.order.window_at(ordinal)) if ordinal < self._end else []

    def _extents(self, window: Window) -> list[tuple[int, int]]:
        return [self.source.packer.extent(rows) for rows in window.blocks]

    def _hint(self, extents: Iterable[tuple[int, int]]) -> None:
        for start, stop in extents:
            self.source.tokens.prefetch(start, stop)
