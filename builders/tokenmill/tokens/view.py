"""Open a view: find its base, check that it is unchanged, and lay the view's sources over it."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction

from tokenmill import storage
from tokenmill.errors import DataError, NotFoundError, TokenmillError
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.manifest import VIEW, blocks, read_values
from tokenmill.formats.options import OpenOptions, parse_dtype
from tokenmill.formats.view import (
    COLUMNS,
    ROWS,
    SUMS,
    View,
    document_widths,
    parse_view,
    table_bytes,
)
from tokenmill.splits import Naming
from tokenmill.storage import shown
from tokenmill.storage.checksums import BLOCK, block_sums, digest, file_digest
from tokenmill.tokens.view_columns import OwnColumns
from tokenmill.tokens.view_table import ViewTable
from tokenmill.tokens.view_tokens import SourceTables, ViewTokens, flattened

OpenBase = Callable[[list[str], OpenOptions], Corpus]

_READ = 16 * BLOCK


def open_view(folder: str, view: View, cache: storage.Cache, open_base: OpenBase) -> Corpus:
    base, blobs = _base(folder, view, cache, open_base), view_blobs(folder, view, cache)
    columns = OwnColumns(blobs[COLUMNS]) if COLUMNS in blobs else None
    label, at = shown(storage.join(folder, ROWS)), 0

    def next_table(count: int, widths: list[int]) -> ViewTable:
        nonlocal at
        table, at = (
            ViewTable(blobs[ROWS], label, at, widths, count),
            at + table_bytes(count, widths),
        )
        return table

    splits = dict(base.splits)
    for split, of in view.splits.items():
        sources = base.sources(split)
        whole, splits[split] = flattened(list(sources.values())), {}
        for name, source in of.items():
            pieces = documents = next_table(source.pieces or source.documents, view.widths)
            if source.pieces:
                documents = next_table(source.documents, document_widths(view.widths))
            drawn = [sources[each] for each in source.bases if each in sources]
            stored = SourceTables(source, pieces, documents, columns)
            splits[split][name] = ViewTokens(whole, drawn, stored)
    return Corpus(
        location=folder,
        format=VIEW,
        evidence=f"its manifest.json, which selects from {shown(base.location)}",
        splits={split: sources for split, sources in splits.items() if sources},
        weights={name: Fraction(weight) for name, weight in (view.weights or {}).items()} or None,
        tokenizer=base.tokenizer,
        view=view,
        base=base,
    )


def view_blobs(folder: str, view: View, cache: storage.Cache) -> dict[str, storage.Blob]:
    """Open the files whose blocks `view.sum` covers, by name."""
    blobs, first, opened = {}, 0, time.time_ns()
    for name, size in view.checked_sizes().items():
        sums = storage.Sums(storage.join(folder, SUMS), view.files[SUMS], first, opened)
        location = storage.join(folder, name)
        blobs[name] = storage.open_blob(
            location, size, cache=cache, sums=sums, version=sums.checksum
        )
        first += blocks(size)
    return blobs


def read_view(location: str) -> View | None:
    """Read the manifest of the view at `location`, without its base. None if no view is there."""
    if not storage.stat(storage.join(location, ROWS)):
        return None
    values = read_values(location) or {}
    return parse_view(values, location) if VIEW in values else None


def base_paths(folder: str, view: View) -> list[str]:
    return [storage.follow(folder, path) for path in view.base.paths]


def bases_of(location: str) -> list[str]:
    """List where the base of the view at `location` is. The list is empty if no view is there."""
    view = read_view(location)
    return base_paths(location, view) if view else []


def _base(folder: str, view: View, cache: storage.Cache, open_base: OpenBase) -> Corpus:
    stated, paths = view.base, base_paths(folder, view)
    options = OpenOptions(parse_dtype(stated.dtype), stated.eos_id, None, stated.partial, cache)
    subject = f"{shown(folder)} is a view of {shown(paths[0])}"
    then = {(s, n): one.identity for s, of in stated.splits.items() for n, one in of.items()}

    def identities(base: Corpus) -> dict[tuple[str, str], str]:
        return {(s, n): one.identity() for s, of in base.splits.items() for n, one in of.items()}

    try:
        base = open_base(paths, options)
        if identities(base) != then and not base.manifest:
            # Release 0.2 told the splits of other tools' files apart by an older rule.
            base = open_base(paths, replace(options, naming=Naming.AS_IN_0_2))
    except NotFoundError as error:
        raise NotFoundError(
            f"{subject}, its base, which is missing: {error} A view holds no tokens, so move or "
            "copy it together with its base. `tokenmill build VIEW` makes a copy that stands alone."
        ) from None
    except TokenmillError as error:
        raise DataError(f"{subject}, its base, which cannot be opened: {error}") from None
    now = identities(base)
    for split, source in sorted(then.keys() | now.keys()):
        if then.get((split, source)) != now.get((split, source)):
            raise DataError(
                f"{subject}, its base, which has changed since: {split}/{source} is not as it was. "
                "Put the old data back, or make the view again."
            )
    return base


def check_view(corpus: Corpus) -> Iterator[str]:
    """Yield every way in which a view's own files differ from its manifest."""
    view, way_out = corpus.view, "Make the view again."
    assert view is not None
    for name, checksum in view.files.items():
        if (file := storage.stat(storage.join(corpus.location, name))) is None:
            yield f"{name} is missing. {way_out}"
        elif checksum_of(file) != checksum:
            yield f"{name} fails its checksum. {way_out}"
    table = storage.stat(storage.join(corpus.location, SUMS))
    stated = storage.read_bytes(table.url) if table else b""
    if digest(stated) != view.files[SUMS]:
        return
    for name, size in view.checked_sizes().items():
        own, stated = stated[: 8 * blocks(size)], stated[8 * blocks(size) :]
        if (file := storage.stat(storage.join(corpus.location, name))) is None:
            yield f"{name} is missing. {way_out}"
        elif sums_of(file) != own:
            yield f"{name} fails its checksum. {way_out}"


def sums_of(file: storage.File) -> bytes:
    return b"".join(map(block_sums, _chunks(file)))


def checksum_of(file: storage.File) -> str:
    return file_digest(_chunks(file))


def _chunks(file: storage.File) -> Iterator[bytes]:
    for start in range(0, file.size, _READ):
        yield storage.read_bytes(file.url, start, start + _READ)


def drawn_from(corpus: Corpus) -> Corpus:
    """Return the base of a view, with only the sources that the view's own draw on."""
    assert corpus.view is not None and corpus.base is not None
    splits = {}
    for split, sources in corpus.splits.items():
        used = set(sources)
        if split in corpus.view.splits:
            used = {base for name in sources for base in corpus.view.splits[split][name].bases}
        splits[split] = {n: t for n, t in corpus.base.splits[split].items() if n in used}
    return replace(corpus.base, splits=splits)
