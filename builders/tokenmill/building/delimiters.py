"""Documents that come as ids must not run together: refuse those that lack the EOS, or add it."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from tokenmill.building.feed import Feed
from tokenmill.documents import ReadReport
from tokenmill.documents.documents import MASK, Documents
from tokenmill.errors import UsageError
from tokenmill.ragged import Ragged

_FEWEST_DELIMITED = 0.1  # a share of rows. Long documents that were cut up leave most without.


def refuse_undelimited(feed: Feed, eos_id: int, bos_id: int | None) -> None:
    """Look at the first batch of a feed of ids, and refuse it if nothing parts its documents.

    Rows of one length are packed windows, and rows with a mask have their template's own tokens.
    """
    if not feed.units:
        return
    with closing(feed.units[0].for_task().read(ReadReport())) as batches:
        found = (each for batch in batches for each in batch.values() if each.nbytes)
        if (documents := next(found, None)) is None:
            return
    ids, lengths = documents.content, documents.lengths[documents.lengths > 0]
    if MASK in documents.columns or (len(lengths) > 1 and lengths.min() == lengths.max()):
        return
    delimiters = np.flatnonzero(np.isin(ids.values, [eos_id, eos_id if bos_id is None else bos_id]))
    if len(np.unique(ids.rows_at(delimiters))) < _FEWEST_DELIMITED * len(lengths):
        raise UsageError(
            f"The documents of {feed.origin.name!r} do not end with the EOS, id {eos_id}, so they "
            "would run together in training. Pass --add-eos to add it, or --no-eos to store them "
            "as they are. If another token ends each, name it with --eos or --eos-id."
        )


def with_eos(documents: Documents, eos_id: int) -> Documents:
    """Add the EOS to each document that has ids, and does not end with it.

    It is a target if the id before it is one.
    """
    ids, lacking = documents.content, documents.lengths > 0
    lacking[lacking] = ids.values[ids.offsets[1:][lacking] - 1] != eos_id
    ends, lengths = ids.offsets[1:][lacking], documents.lengths + lacking
    columns = dict(documents.columns)
    if isinstance(mask := columns.get(MASK), Ragged):
        longer = np.insert(mask.values, ends, mask.values[ends - 1])
        columns[MASK] = Ragged.from_lengths(longer, lengths)
    content = Ragged.from_lengths(np.insert(ids.values, ends, eos_id), lengths)
    return replace(documents, content=content, columns=columns)
