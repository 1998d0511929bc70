"""What `TokenStream.locate` says of a row: its source, and the runs of tokens that it holds."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from tokenmill.formats.protocol import Tokens
from tokenmill.stream.packing.pieces import Numbers, Pieces
from tokenmill.stream.token_ranges import TokenRanges
from tokenmill.tokens.kept_columns import column_values


class _Columns:
    """The columns of the documents of some pieces. A second request reads them all at once."""

    def __init__(self, tokens: Tokens, documents: Numbers) -> None:
        self._tokens, self._documents = tokens, documents
        self._values: dict[int, dict[str, Any]] = {}

    def of(self, document: int) -> dict[str, Any]:
        if document not in self._values:
            wanted = sorted(set(self._documents.tolist())) if self._values else [document]
            self._values = dict(zip(wanted, column_values(self._tokens, wanted), strict=True))
        return dict(self._values[document])


class _SpanFields(NamedTuple):
    document: int | None  # None where the data has no index
    start: int  # in the source
    stop: int
    file: str  # where its first token is stored
    offset: int  # in that file, in tokens


class Span(_SpanFields):
    """A run of a row's tokens from one document. It unpacks to the five values above."""

    _columns: _Columns | None = None
    place = 0  # how many of the row's stored tokens come before it

    @property
    def columns(self) -> dict[str, Any]:
        """What `build --keep` stored with the document. It is read when asked for."""
        if self._columns is None or self.document is None:
            return {}
        return self._columns.of(self.document)


class _RowPlaceFields(NamedTuple):
    source: str
    passes: int  # that the source had finished before this row
    row: int  # among the source's rows, unshuffled
    spans: list[Span]


class RowPlace(_RowPlaceFields):
    """Where a row of a batch comes from. It unpacks to the four values above."""

    removed: Sequence[Span] = ()  # what `restrict` made padding, which is not among `spans`

    def __repr__(self) -> str:
        fields = super().__repr__()
        return f"{fields[:-1]}, removed={self.removed!r})" if self.removed else fields


def spans_by_row(
    tokens: Tokens, pieces: Pieces, removed: TokenRanges | None
) -> Iterator[tuple[list[Span], list[Span]]]:
    """Give the spans that each row holds, and those of it that are `removed`."""
    starts, lengths, documents, firsts = pieces
    columns = None if documents is None else _Columns(tokens, documents)
    holes: dict[int, list[int]] = {}  # by piece: the offsets at which its holes start and stop
    if removed is not None:
        for piece, low, high in zip(*removed.overlaps(starts, lengths), strict=True):
            holes.setdefault(int(piece), []).extend((int(low), int(high)))
    for first, last in pairwise(firsts.tolist()):
        found: tuple[list[Span], list[Span]] = ([], [])
        place = 0
        for piece in range(first, last):
            start, length = int(starts[piece]), int(lengths[piece])
            document = None if documents is None else int(documents[piece])
            # The runs between these edges are held and removed by turns.
            for turn, (low, high) in enumerate(pairwise([0, *holes.get(piece, ()), length])):
                if low < high:
                    span = Span(document, start + low, start + high, *tokens.locate(start + low))
                    span._columns, span.place = columns, place + low
                    found[turn % 2].append(span)
            place += length
        yield found
