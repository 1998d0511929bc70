"""`tokenmill.dedup`."""

import os
from collections.abc import Sequence
from dataclasses import replace

from numpy.typing import DTypeLike

from tokenmill import storage
from tokenmill.counts import Count
from tokenmill.curate.bands import MAX_CANDIDATES, Bands
from tokenmill.curate.candidates import Candidates, Path
from tokenmill.curate.choice import Selection
from tokenmill.curate.duplicates import do_part, find_duplicates
from tokenmill.curate.ranking import Ranking, kept_hashes
from tokenmill.curate.view_output import command_words, view_output
from tokenmill.curate.writing import write_view
from tokenmill.errors import DataError, UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.manifest import WORK
from tokenmill.order.weights import check_sources
from tokenmill.parallel.units import Spread, part_is_done
from tokenmill.parallel.work import resumable
from tokenmill.splits import TRAIN
from tokenmill.tokens.open import open_corpus

THRESHOLD, _LEAST_THRESHOLD = 0.8, 0.3


def dedup(
    path: Path | Sequence[Path],
    out: Path | None = None,
    *,
    against: Path | Sequence[Path] | None = None,
    exact: bool = False,
    threshold: float | None = None,
    prefer: str | Sequence[str] | None = None,
    workers: Count | None = None,
    ray: str | None = None,
    part: str | tuple[int, int] | None = None,
    overwrite: bool = False,
    dtype: DTypeLike | None = None,
    eos_id: int | None = None,
    partial: bool = False,
) -> Selection:
    """Write a view of `path` without its duplicates. Calling it again resumes.

    A training document goes if it is at least `threshold` (0.8) like one that stays, or with
    `exact` if it has the same ids. The first copy stays, or that of a source in `prefer`. Held-out
    documents always stay, as does all of the old data in `against`, which the view does not hold.
    """
    least, spread = _threshold(threshold, exact), Spread.parse(workers, ray, part)
    preferred = [prefer] if isinstance(prefer, str) else list(prefer or ())
    candidates = Candidates.open(path, dtype, eos_id, partial)
    check_sources(preferred, candidates.sources)
    _check_eos(candidates)
    inputs = [against] if isinstance(against, str | os.PathLike) else against or ()
    old = [open_corpus(each, dtype=dtype, eos_id=eos_id, partial=partial) for each in inputs]
    names = [os.path.basename(corpus.location) for corpus in old]
    command = command_words(
        "dedup", against=names, exact=bool(exact), threshold=threshold, prefer=preferred
    )
    output = view_output(out, candidates, command, overwrite)
    for corpus in old:
        _check_old(corpus, candidates.corpus, output.folder)

    work = os.path.join(output.folder, WORK)
    bands = None if exact else Bands.for_threshold(least)
    ranking = Ranking.of(candidates, old, preferred, bands, work)
    with resumable(work, spread.part), spread.connected(work, *([kept_hashes()] if old else [])):
        if spread.part:
            summary = part_is_done(do_part(ranking.job, work, spread))
            return Selection(output.folder, {}, {}, {}, {}, summary)
        found = find_duplicates(ranking.job, least, work, spread)
        view = write_view(candidates, ranking.choice(found), output)
    lines = [view.summary]
    if bands and not ranking.by_words:
        lines.append("Documents were compared by their ids, as some of the data has no tokenizer.")
    if found.capped:
        lines.append(
            f"{found.capped:,} documents stay that met the cap of {MAX_CANDIDATES} comparisons "
            "each, as pages of one template do. A few may have a twin that was not compared."
        )
    return replace(view, summary="\n".join(lines), report={"capped": found.capped})


def _threshold(given: float | None, exact: bool) -> float:
    if given is None:
        return THRESHOLD
    if exact:
        raise UsageError("--exact removes only equal documents, so it has no use for --threshold.")
    is_number = isinstance(given, int | float) and not isinstance(given, bool)
    if not is_number or not _LEAST_THRESHOLD <= given <= 1:
        raise UsageError(f"--threshold is {given!r}; it must be from {_LEAST_THRESHOLD} to 1.")
    return given


def _check_eos(candidates: Candidates) -> None:
    """Refuse an EOS that never occurs, with which the data would seem to have no duplicates."""
    for name, stored in candidates.corpus.sources(TRAIN).items():
        cut = candidates.sources[name]
        if stored.num_documents is None and cut.num_documents == 1 and cut[-1] != cut.eos_id:
            raise DataError(
                f"{stored.locate(0).file} has no EOS (id {cut.eos_id}). Pass the id that ends its "
                "documents as --eos-id."
            )


def _check_old(old: Corpus, new: Corpus, out: str) -> None:
    place, shown = os.path.realpath(old.location), storage.shown(old.location)
    if place == os.path.realpath(out):
        raise UsageError(f"The output {shown} is also named by --against. Choose another --out.")
    if place == os.path.realpath(new.location):
        raise UsageError(f"{shown} is both the input and --against. Leave out --against.")
    if old.origin and old.origin.targets:
        raise UsageError(f"{shown} holds sparse positions. --against takes token data.")
