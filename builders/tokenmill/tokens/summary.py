"""Describe token data without reading it through: counts, document lengths and a sample.

A built dataset answers from its manifest. Other data is sampled when it is large, and says so.
"""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from tokenmill.errors import TokenmillError
from tokenmill.formats.column_values import python_rows
from tokenmill.formats.concat import Concat, joint_info
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.manifest import StoredSource
from tokenmill.formats.protocol import Offsets, Tokens
from tokenmill.formats.view import Removed, ViewSource
from tokenmill.report import plain, shell_quoted
from tokenmill.storage import shown
from tokenmill.tokens.compose import Restated, scan_bounds, span, with_bounds
from tokenmill.tokens.kept_columns import first_columns
from tokenmill.tokens.verify import guess_eos

_SAMPLE_TOKENS = 96
_READ_WHOLE = 1 << 21  # an index of more documents than this is sampled
_RUNS, _RUN = 32, 2048  # such a sample has this many runs, of up to this many documents
_SCANNED = 1 << 20  # tokens that are read to find the lengths of documents, if there is no index


def summarise(corpus: Corpus, tokenizer: Any = None) -> dict[str, Any]:
    """Describe `corpus` in plain values for JSON. `tokenizer` decodes the sample, if given."""
    parts = [tokens for split in corpus.splits for tokens in corpus.sources(split).values()]
    info, manifest = joint_info(part.info for part in parts), corpus.origin
    guess = guess_eos(parts[0]) if info.eos_id is None and not manifest else None
    splits = {}
    for split in corpus.splits:
        sources = corpus.sources(split)
        counts = {name: _counts([tokens]) for name, tokens in sources.items()}
        for name, tokens in sources.items():
            if isinstance(stored := _stored(corpus, split, name), StoredSource):
                counts[name]["text_bytes"] = stored.text_bytes
            if tokens.mask is not None:
                counts[name]["target_share"] = _target_share(tokens.mask, stored)
        splits[split] = _counts(list(sources.values())) | {"sources": counts}
    notes = _notes(corpus, parts)
    return {
        "location": shown(corpus.location),
        "format": corpus.format,
        "evidence": corpus.evidence,
        "dtype": info.dtype.name,
        **_counts(parts),
        "tokenizer": manifest.tokenizer_name if manifest else None,
        "vocab_size": info.vocab_size,
        "eos_id": info.eos_id,
        "likely_eos": guess and {"id": guess[0], "because": guess[1]},
        "row_length": info.row_length,
        "weights": corpus.weights and {name: float(w) for name, w in corpus.weights.items()},
        "splits": splits,
        "lengths": _lengths(corpus, parts, guess[0] if guess else info.eos_id),
        "sample": _sample(corpus, parts[0], tokenizer, notes),
        "notes": notes,
        **_columns(parts),
        **({"view": _view(corpus)} if corpus.view else {}),
    }


def _stored(corpus: Corpus, split: str, name: str) -> StoredSource | ViewSource | None:
    """Look one source up in the manifest, if there is one."""
    if corpus.view and split in corpus.view.splits:
        return corpus.view.splits[split][name]
    return corpus.origin.splits[split][name] if corpus.origin else None


def _target_share(mask: Tokens, stored: StoredSource | ViewSource | None) -> float:
    """Return the share of tokens that are targets: from the manifest, or else from a sample."""
    if isinstance(stored, StoredSource):
        return stored.target_tokens / (stored.tokens or 1)
    size = min(len(mask), _SCANNED * 16 // _RUNS)
    starts = range(0, len(mask), max(size, len(mask) // _RUNS, 1))
    found = [mask[start : start + size] for start in starts]
    return sum(int(np.count_nonzero(part)) for part in found) / (sum(map(len, found)) or 1)


def _columns(parts: Sequence[Tokens]) -> dict[str, Any]:
    """Give each kept column's type, and its value in the first document that has it."""
    columns: dict[str, Any] = {}
    for table in filter(None, map(first_columns, parts)):
        for field, value in zip(table.schema, python_rows(table)[0].values(), strict=True):
            columns.setdefault(field.name, {"type": str(field.type), "first": plain(value)})
    return {"columns": columns} if columns else {}


def _view(corpus: Corpus) -> dict[str, Any]:
    """Describe how a view was made. A command of release 0.2 has None for its own counts."""
    assert corpus.view is not None and corpus.base is not None
    view = corpus.view
    uncounted = [None] * (len(view.commands) - len(view.removed_by))
    return {
        "base": shown(corpus.base.location),
        "commands": [" ".join(map(shell_quoted, words)) for words in view.commands],
        "removed": _by_reason(view.removed),
        "removed_by": [*uncounted, *map(_by_reason, view.removed_by)],
    }


def _by_reason(removed: Removed) -> dict[str, dict[str, int]]:
    return {reason: {"documents": gone[0], "tokens": gone[1]} for reason, gone in removed.items()}


def _counts(parts: Sequence[Tokens]) -> dict[str, Any]:
    documents = [part.num_documents for part in parts]
    return {
        "tokens": sum(map(len, parts)),
        "documents": None if None in documents else sum(filter(None, documents)),
        "files": sum(map(_files, parts)),
    }


def _files(tokens: Tokens) -> int:
    if isinstance(tokens, Restated):
        return _files(tokens.base)
    return len(tokens.parts) if isinstance(tokens, Concat) else 1


def _notes(corpus: Corpus, parts: Sequence[Tokens]) -> list[str]:
    from tokenmill.formats.zarr.array import ZarrTokens  # a slow import

    notes = [note for part in parts if isinstance(part, ZarrTokens) for note in part.describe()]
    if manifest := corpus.origin:
        if manifest.targets:
            notes.append("The ids are feature indices, with a target beside each document.")
        elif manifest.verbatim:
            notes.append("The ids were copied as they came: no EOS was added.")
        if manifest.bos_id is not None:
            notes.append(f"Each document starts with the BOS {manifest.bos_id}.")
        if manifest.omits_eos:
            notes.append("Documents end with no EOS.")
        if dropped := [f"{count:,} {kind}" for kind, count in manifest.dropped.items() if count]:
            notes.append(f"Documents that the build dropped or mended: {', '.join(dropped)}.")
        if manifest.losses:
            notes.append(f"The build skipped {len(manifest.losses):,} faults: see manifest.json.")
    return notes


def _lengths(corpus: Corpus, parts: Sequence[Tokens], eos_id: int | None) -> dict[str, Any] | None:
    """Count documents by length, in powers of two."""
    basis = "all documents"
    stored = [_stored(corpus, s, name) for s in corpus.splits for name in corpus.splits[s]]
    if None not in stored:
        tables = [source.lengths for source in stored if source]
    elif all(part.num_documents is not None for part in parts):
        counted = [_indexed_lengths(part) for part in parts]
        tables = [table for table, _ in counted]
        basis = basis if all(whole for _, whole in counted) else "a sample of documents"
    elif eos_id is not None:
        start = with_bounds(span(parts[0], 0, min(len(parts[0]), _SCANNED)), eos_id)
        tables = [_indexed_lengths(start)[0]]
        basis = f"the first {len(start):,} tokens, cut after each {eos_id}"
    else:
        return None
    counts = [sum(column) for column in zip_longest(*tables, fillvalue=0)]
    used = [k for k, count in enumerate(counts) if count]
    if not used:
        return None
    bins = [
        {"from": 2**k // 2, "to": 2**k - 1, "documents": counts[k]}
        for k in range(used[0], used[-1] + 1)
    ]
    return {"basis": basis, "bins": bins}


def _indexed_lengths(tokens: Tokens) -> tuple[list[int], bool]:
    """Count documents by the bit length of their size. Also say whether all were counted."""
    count = tokens.num_documents or 0
    if row := tokens.info.row_length:
        return [0] * row.bit_length() + [count], True
    files = _files(tokens)
    whole = count <= _RUNS or (count <= _READ_WHOLE and files <= 256 and not tokens.info.remote)
    if whole:
        runs: list[Offsets] = [bounds for _, bounds in scan_bounds(tokens)]
    else:
        size = max(1, min(_RUN, count // _RUNS, count // files))
        firsts = (n * (count - size) // (_RUNS - 1) for n in range(_RUNS))
        runs = [tokens.bounds(first, first + size) for first in firsts]
    table = np.zeros(65, np.int64)
    for bounds in runs:
        table += np.bincount(np.frexp(np.diff(bounds))[1], minlength=65)
    return table.tolist(), whole


def _sample(corpus: Corpus, tokens: Tokens, tokenizer: Any, notes: list[str]) -> dict[str, Any]:
    ids, text = tokens[:_SAMPLE_TOKENS], None
    if tokenizer is not None or corpus.tokenizer:
        from tokenmill.tokenizer import decode
        from tokenmill.tokens.vocabulary import tokenizer_of

        try:
            text = decode(tokenizer_of(tokens, corpus.tokenizer, tokenizer), ids)
        except TokenmillError as error:
            if tokenizer is not None:
                raise
            notes.append(f"The sample could not be decoded. {error}")
    return {"ids": ids.tolist(), "text": text}
