"""`tokenmill.dedup`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import DTypeLike

from tokenmill import storage
from tokenmill.counts import Count, parse_count
from tokenmill.curate.bands import MAX_CANDIDATES, Bands
from tokenmill.curate.candidates import Candidates, Path
from tokenmill.curate.choice import Selection
from tokenmill.curate.duplicates import do_part, find_duplicates
from tokenmill.curate.ranking import Ranking, kept_hashes, ranked_sources, refuse_other_ids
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
from tokenmill.tokens.vocabulary import tokenizer_of

THRESHOLD, _LEAST_THRESHOLD = 0.8, 0.3
MIN_TOKENS, _WINDOWS = 50, range(8, 4097)


def dedup(
    path: Path | Sequence[Path],
    out: Path | None = None,
    *,
    against: Path | Sequence[Path] | None = None,
    exact: bool = False,
    threshold: float | None = None,
    prefer: str | Sequence[str] | None = None,
    passages: bool = False,
    min_tokens: Count | None = None,
    spare: str | Sequence[str] | None = None,
    workers: Count | None = None,
    ray: str | None = None,
    part: str | tuple[int, int] | None = None,
    overwrite: bool = False,
    tokenizer: Any = None,
    dtype: DTypeLike | None = None,
    eos_id: int | None = None,
    partial: bool = False,
) -> Selection:
    """Write a view of `path` without its duplicates. Calling it again resumes.

    A training document goes if it is at least `threshold` (0.8) like one that stays, or with
    `exact` if it has the same ids. The first copy stays, or that of a source in `prefer`. Held-out
    documents stay, unless the old data in `against` trains on them. That data is left alone.

    With `passages`, it cuts out instead each run of `min_tokens` (50) that occurred earlier, but
    not from the sources in `spare`. `tokenizer` is for data that does not hold its own.
    """
    least, spread = _threshold(threshold, exact), Spread.parse(workers, ray, part)
    preferred = [prefer] if isinstance(prefer, str) else list(prefer or ())
    spared = [spare] if isinstance(spare, str) else list(spare or ())
    window = _window(passages, min_tokens, exact or threshold is not None)
    if not passages and (spared or min_tokens is not None or tokenizer is not None):
        raise UsageError("--min-tokens, --spare and --tokenizer are for --passages. Pass that too.")
    candidates = Candidates.open(path, dtype, eos_id, partial)
    check_sources([*preferred, *spared], candidates.sources)
    _check_eos(candidates)
    inputs = [against] if isinstance(against, str | os.PathLike) else against or ()
    old = [open_corpus(each, dtype=dtype, eos_id=eos_id, partial=partial) for each in inputs]
    names = [os.path.basename(corpus.location) for corpus in old]
    command = command_words(
        "dedup",
        against=names,
        exact=bool(exact),
        threshold=threshold,
        prefer=preferred,
        passages=bool(passages),
        min_tokens=None if window == MIN_TOKENS else window,
        spare=spared,
    )
    output = view_output(out, candidates, command, overwrite)
    for corpus in old:
        _check_old(corpus, candidates.corpus, output.folder)

    work = os.path.join(output.folder, WORK)
    with resumable(work, spread.part), spread.connected(work, *([kept_hashes()] if old else [])):
        if passages:
            from tokenmill.curate.passages.command import cut_passages  # it imports Numba

            refuse_other_ids([candidates.corpus, *old])
            spec = tokenizer_of(candidates.tokens, candidates.corpus.tokenizer, tokenizer)
            ranked = ranked_sources(candidates, old, preferred)
            return cut_passages(candidates, ranked, spared, window, spec, output, work, spread)
        bands = None if exact else Bands.for_threshold(least)
        ranking = Ranking.of(candidates, old, preferred, bands, work)
        if spread.part:
            summary = part_is_done(do_part(ranking.job, work, spread))
            return Selection(output.folder, {}, {}, {}, {}, summary)
        found = find_duplicates(ranking.job, least, work, spread)
        others = []
        for split in candidates.every_split()[1:] if old else ():
            held = ranking.held_out(split, work)
            others.append((split, held.choice(find_duplicates(held.job, least, work, spread))))
        view = write_view(candidates, ranking.choice(found), output, others)
    lines = [view.summary]
    if bands and not ranking.by_words:
        lines.append("Documents were compared by their ids, as some of the data has no tokenizer.")
    if found.capped:
        lines.append(
            f"{found.capped:,} documents stay that met the cap of {MAX_CANDIDATES} comparisons "
            "each, as pages of one template do. A few may have a twin that was not compared."
        )
    return replace(view, summary="\n".join(lines), report={"capped": found.capped})


def _window(passages: bool, min_tokens: Count | None, compares_documents: bool) -> int:
    if passages and compares_documents:
        raise UsageError(
            "--exact and --threshold compare whole documents, and --passages cuts runs out of "
            "them. Run `dedup` twice, with --passages last."
        )
    window = MIN_TOKENS if min_tokens is None else parse_count(min_tokens, "--min-tokens")
    if window not in _WINDOWS:
        raise UsageError(f"--min-tokens is {window}; it must be from 8 to {_WINDOWS[-1]:,}.")
    return window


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
