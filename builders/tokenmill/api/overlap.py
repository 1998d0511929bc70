"""`overlap`: write the ranges of the documents that also occur in other token data."""

import os
from dataclasses import dataclass

from numpy.typing import DTypeLike

from tokenmill.counts import Count, parse_context
from tokenmill.curate.overlap import find_overlap
from tokenmill.curate.ranges import header_line, range_lines
from tokenmill.errors import UsageError
from tokenmill.exporters.selection import joined, only_or_train
from tokenmill.formats.protocol import Tokens
from tokenmill.output.guard import Inputs
from tokenmill.output.landing import land_file, local_output
from tokenmill.report import log
from tokenmill.splits import TRAIN, VALIDATION, split_of
from tokenmill.tokens.open import open_corpus


@dataclass(frozen=True)
class Overlap:
    """How many documents matched and the tokens in them, out of `scanned` tokens."""

    file: str
    documents: int
    tokens: int
    scanned: int


def overlap(
    path: str | os.PathLike[str] | Tokens,
    out: str | os.PathLike[str],
    *,
    against: str | os.PathLike[str] | Tokens | None = None,
    ngram: Count | None = None,
    eos_id: int | None = None,
    split: str | None = None,
    source: str | None = None,
    against_split: str | None = None,
    dtype: DTypeLike | None = None,
) -> Overlap:
    """Find the documents of `path` that `against` holds too, or that share `ngram` tokens with it.

    Without `against`, the training split is compared with the validation split. `out` gets a JSON
    line for each document found, which `merge` takes as `skip`.
    """
    target = local_output(out)
    run = None if ngram is None else parse_context(ngram, "--ngram")
    sides = [os.fspath(side) if isinstance(side, os.PathLike) else side for side in (path, against)]
    data = [side for side in sides if side is not None]
    corpora = [open_corpus(side, dtype=dtype, eos_id=eos_id) for side in data]
    own, other = corpora[0], corpora[-1]
    if against is None:
        split = only_or_train(own, split)
        against_split = only_or_train(
            own, against_split or (TRAIN if split_of(split) == VALIDATION else VALIDATION)
        )
        if against_split == split or against_split not in own.splits:
            raise UsageError(
                f"{own.location} has no separate {against_split} split to compare with. "
                "Name other data with --against."
            )
    tokens = joined(own, split, source)
    matches = find_overlap(tokens, joined(other, against_split, None), run, eos_id)

    documents = size = 0
    with land_file(target, Inputs(data)) as stage, stage.open(os.path.basename(target)) as file:
        file.write(header_line(tokens, ngram=run, split=own.split_named(only_or_train(own, split))))
        for found in matches:
            more = {"document": found.documents, "against_token": found.against}
            file.write(range_lines(found.starts, found.stops, tokens.dtype.itemsize, **more))
            documents += len(found.documents)
            size += int((found.stops - found.starts).sum())
    if run and 2 * size > len(tokens):
        log.warning(
            "Over half of the tokens are in documents that match. Indentation and licence headers "
            "match almost anywhere: look at some matches before skipping them, or raise --ngram."
        )
    return Overlap(target, documents, size, len(tokens))
