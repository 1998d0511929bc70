"""Documents from Common Crawl's WET files: the text of each page, without its headers.

`warcio` parses the records, from bytes that are already decompressed. It takes a record that is
cut short for a whole one, so lengths are checked here.
"""

from collections.abc import Iterator
from typing import Any

from tokenmill.documents import limits
from tokenmill.documents.fields import find_paths
from tokenmill.documents.python_rows import Collector
from tokenmill.documents.reading import FETCH_AGAIN, Damage, Reading, Refusal, Rows, too_long

_HEADERS = {
    "url": "WARC-Target-URI",
    "date": "WARC-Date",
    "id": "WARC-Record-ID",
    "language": "WARC-Identified-Content-Language",
}
_NOT_TEXT = ("response", "request", "resource", "revisit", "continuation", "metadata")


class WetReader:
    def __init__(self, reading: Reading, head: bytes, chunks: Iterator[bytes]) -> None:
        self._reading, self._pages = reading, _pages(reading, chunks)

    def documents(self) -> Iterator[Rows]:
        paths = find_paths(self._reading, self.first_rows())
        return Collector(self._reading, paths, place="record {}".format).gather(self._pages)

    def first_rows(self) -> Iterator[Any]:
        yield dict.fromkeys(("text", *_HEADERS), "")

    def all_rows(self) -> Iterator[Any]:
        return (page for page, _ in self._pages)


def _pages(reading: Reading, chunks: Iterator[bytes]) -> Iterator[tuple[dict[str, Any], int]]:
    from warcio.archiveiterator import WARCIterator
    from warcio.exceptions import ArchiveLoadFailed

    records, number = WARCIterator(_ChunkFile(chunks), no_record_parse=True), 0
    try:
        for number, record in enumerate(records, 1):
            place = f"record {number}"
            data = _content(record, place)
            records.read_to_end()
            if records.err_count:
                raise Damage("it does not end where its Content-Length says", FETCH_AGAIN, place)
            if record.rec_type != "conversion":
                continue
            try:
                text = data.decode(reading.options.encoding or "utf-8")
            except UnicodeDecodeError:
                reading.lose(Damage("the page's text does not decode", place=place), "the page")
                continue
            header = record.rec_headers.get_header
            yield {"text": text} | {name: header(key) for name, key in _HEADERS.items()}, number
    except ArchiveLoadFailed:
        raise Damage("it is not a WARC record", FETCH_AGAIN, f"record {number + 1}") from None


def _content(record: Any, place: str) -> bytes:
    if record.rec_type in _NOT_TEXT:
        raise Refusal(
            f"it is a WARC or WAT archive of raw {record.rec_type} records, not of extracted text",
            "Use the crawl's WET files, or extract the text first, as datatrove or trafilatura do",
        )
    if record.rec_type is None or not record.rec_headers.get_header("Content-Length"):
        raise Damage("its header is cut short", FETCH_AGAIN, place)
    if record.length > limits.DOCUMENT_BYTES:
        raise too_long("the record", place)
    data: bytes = record.raw_stream.read()
    if len(data) < record.length:
        raise Damage("it is cut short", FETCH_AGAIN, place)
    return data


class _ChunkFile:
    """Presents chunks as a file. A read may give any number of bytes, which `warcio` buffers."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks

    def read(self, size: int) -> bytes:
        return next(filter(None, self._chunks), b"")
