"""Fetch a source's rows, and tell storage which come next.

That changes how soon tokens arrive, and never which ones. Under any shuffle, the rows of the next
steps are started early if reads are slow. Besides, a block shuffle asks for its window and the next
one, and in-order reading for the stretch ahead.
"""

from collections.abc import Callable, Iterable, Mapping

from tokenmill.formats.lazy import lazy
from tokenmill.formats.protocol import Ids, Tokens
from tokenmill.order.shuffle import Window
from tokenmill.storage.read_ahead import ReadAhead, ScatteredReads, tokens_ahead
from tokenmill.stream.cache_size import has_room_for_next_windows, uses_disk_cache
from tokenmill.stream.packing.pieces import Numbers, Pieces, start_reading
from tokenmill.stream.source import SourceRows

Fetch = Callable[[], tuple[Pieces, Ids]]  # waits for rows that were asked for

_DECODED_TOKENS = 1 << 26  # a reader of compressed blocks keeps this many, or two blocks


def start_local(tokens: Tokens, pieces: Pieces, reads: ScatteredReads) -> Fetch:
    wait = start_reading(tokens, *pieces.ranges(), reads)
    return lambda: (pieces, wait())


class RowFetcher:
    """Reads rows of one of `sources`. It will give no row from the ordinal `end` on."""

    def __init__(
        self,
        source: SourceRows,
        end: int,
        by_document: bool,
        sources: Mapping[int, SourceRows],
        reads: ScatteredReads,
    ) -> None:
        self.source, self._end, self._by_document = source, end, by_document
        self._sources, self._reads = sources, reads
        self._is_cached = uses_disk_cache(source)
        # The ordinals for which storage has had its hints already. A full shuffle needs none.
        self.hinted = range(end if source.order.mode is True else 0)
        self._in_pass: tuple[int, ReadAhead] | None = None

    def start(self, rows: Numbers) -> Fetch:
        """Begin to fetch these rows, all at once. The result waits for them."""
        tokens = self.source.packer.tokens
        pieces = self.source.packer.locate(rows, self._by_document)
        if self.source.is_local:
            return start_local(tokens, pieces, self._reads)
        if self._is_cached:
            tokens.prefetch_ranges(*pieces.ranges())
        return lambda: (pieces, pieces.read(tokens))

    def steps_ahead(self, batch_rows: int) -> int:
        """Say how many steps early this source's rows should be started."""
        if self.source.is_local:
            return self._reads.batches_ahead(batch_rows)
        return int(self._is_cached and self.source.order.mode is True)

    def reached(self, ordinal: int) -> None:
        """Note that the reader has come to `ordinal`, and tell storage what it will need next."""
        if self.source.order.mode is True or ordinal in self.hinted:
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
        self.hinted = range(ordinal, ordinal + nearest // (4 * packer.context) + 1)

    def _cached_windows(self, ordinal: int) -> None:
        # The next window waits until half way: a first batch then fetches little, and the slowest
        # rank has left the window that it will push out.
        window = self.source.order.window_at(ordinal)
        middle = len(window.ordinals) // 2
        early = ordinal < window.ordinals[middle]
        self.hinted = window.ordinals[:middle] if early else window.ordinals[middle:]
        self._hint(self._extents(window))
        if self.source.is_local and len(window.ordinals) == self.source.rows:
            self.hinted = range(window.ordinals.start, self._end)  # each pass is this one window
        elif not early and self._has_room:
            self._hint(self._following(window))

    @lazy
    def _has_room(self) -> bool:
        return has_room_for_next_windows(self._sources.values(), self._by_document)

    def _decoded_windows(self, ordinal: int) -> None:
        window = self.source.order.window_at(ordinal)
        self.hinted = window.ordinals
        size = self.source.tokens.info.block_tokens or 1
        extents = self._extents(window) + self._following(window)
        blocks = {n for start, stop in extents for n in range(start // size, -(-stop // size))}
        if len(blocks) * size <= max(2 * size, _DECODED_TOKENS):  # more would evict each other
            self._hint(extents)

    def _following(self, window: Window) -> list[tuple[int, int]]:
        ordinal = window.ordinals.stop
        return self._extents(self.source.order.window_at(ordinal)) if ordinal < self._end else []

    def _extents(self, window: Window) -> list[tuple[int, int]]:
        return [self.source.packer.extent(rows) for rows in window.blocks]

    def _hint(self, extents: Iterable[tuple[int, int]]) -> None:
        for start, stop in extents:
            self.source.tokens.prefetch(start, stop)
