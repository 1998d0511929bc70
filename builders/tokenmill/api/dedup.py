"""`tokenmill.dedup`."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tokenmill.counts import Count, parse_count, parse_part
from tokenmill.curate import removed
from tokenmill.curate.candidates import Candidates, Path
from tokenmill.curate.choice import Choice, Selection
from tokenmill.curate.duplicates import MAX_CANDIDATES, Duplicates, find_duplicates
from tokenmill.curate.minhash import Signatures, write_missing
from tokenmill.curate.shingles import Bands
from tokenmill.curate.view_output import command_words, view_output
from tokenmill.curate.writing import write_view
from tokenmill.errors import UsageError
from tokenmill.formats.manifest import WORK
from tokenmill.formats.protocol import Offsets, Tokens
from tokenmill.order.weights import check_sources
from tokenmill.splits import TRAIN
from tokenmill.tokens.compose import with_bounds

THRESHOLD, _LEAST_THRESHOLD = 0.8, 0.3

Ranked = dict[tuple[str, str], Tokens]  # by split and source, in the order of who stays


def dedup(
    path: Path | Sequence[Path],
    out: Path | None = None,
    *,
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
    `exact` if it has the same ids. The first copy stays, or that of a source in `prefer`.
    """
    if exact and threshold is not None:
        raise UsageError("--exact removes only equal documents, so it has no use for --threshold.")
    least = THRESHOLD if threshold is None else threshold
    if (
        isinstance(least, bool)
        or not isinstance(least, int | float)
        or not _LEAST_THRESHOLD <= least <= 1
    ):
        raise UsageError(f"--threshold is {threshold!r}; it must be from {_LEAST_THRESHOLD} to 1.")
    if ray and part is not None:
        raise UsageError("--ray and --part are two ways to spread one job. Choose one.")
    share = None if part is None else parse_part(part)
    count = None if workers is None else parse_count(workers, "--workers")
    preferred = [prefer] if isinstance(prefer, str) else list(prefer or ())

    candidates = Candidates.open(path, dtype, eos_id, partial)
    check_sources(preferred, candidates.sources)
    command = command_words("dedup", exact=bool(exact), threshold=threshold, prefer=preferred)
    output = view_output(out, candidates, command, overwrite)
    folder, ranked = output.folder, _ranked(candidates, preferred)
    job = Signatures.plan([*ranked.values()], None if exact else Bands.for_threshold(least), folder)
    units = job.units()
    if share:
        write_missing(job, mine := units[share[0] :: share[1]], count, ray)
        summary = (
            f"This part's {len(mine):,} units are hashed. When every part has ended, run the "
            "command once more without --part."
        )
        return Selection(folder, {}, {}, {}, {}, summary)
    write_missing(job, units, count, ray)
    held_out = sum(t.num_documents or 0 for (split, _), t in ranked.items() if split != TRAIN)
    found = find_duplicates(job, units, held_out, least)
    view = write_view(candidates, _choice(candidates, ranked, found), output)
    shutil.rmtree(os.path.join(folder, WORK), ignore_errors=True)
    note = (
        f"\n{found.capped:,} documents stay that met the cap of {MAX_CANDIDATES} comparisons each, "
        "as pages of one template do. A few of them may have a twin that was not compared."
    )
    summary = view.summary + note * bool(found.capped)
    return replace(view, summary=summary, report={"capped": found.capped})


def _ranked(candidates: Candidates, preferred: list[str]) -> Ranked:
    corpus = candidates.corpus
    ranked = {
        (split, name): with_bounds(tokens)
        for split in sorted(corpus.splits.keys() - {TRAIN})
        for name, tokens in corpus.sources(split).items()
    }
    names = dict.fromkeys([*preferred, *candidates.sources])
    return ranked | {(TRAIN, name): candidates.sources[name] for name in names}


def _choice(candidates: Candidates, ranked: Ranked, found: Duplicates) -> Choice:
    firsts = np.cumsum([0, *(tokens.num_documents or 0 for tokens in ranked.values())])
    is_train = np.array([split == TRAIN for split, _ in ranked])
    among_all = np.array(
        [candidates.firsts[name] if split == TRAIN else 0 for split, name in ranked]
    )

    def numbered(ranks: Offsets) -> tuple[Offsets, Offsets]:
        """Each one's place in `ranked`, and its number: among all candidates, if it is one."""
        places = firsts.searchsorted(ranks, "right") - 1
        return places, ranks - firsts[places] + among_all[places]

    choice, gone = Choice.of_all(candidates), numbered(found.ranks)[1]
    for reason, which in (("duplicate", found.is_exact), ("near duplicate", ~found.is_exact)):
        choice.labels[gone[which]] = choice.label_for(reason)
    # A twin is named as the base has it, whose sources may not be the view's.
    sources, twins = numbered(found.twins)
    trained = is_train[sources]
    in_base, twins[trained] = candidates.by_base_source(candidates.base_numbers(twins[trained]))
    sources[trained] = len(ranked) + in_base
    names = [*ranked, *((TRAIN, name) for name in candidates.base.splits[TRAIN])]
    order = np.argsort(gone)
    ascending = gone[order]

    def evidence(numbers: Offsets) -> dict[str, Any]:
        rows = order[ascending.searchsorted(numbers)]
        return {
            "twin_split": removed.words([split for split, _ in names], sources[rows]),
            "twin_source": removed.words([name for _, name in names], sources[rows]),
            "twin_document": twins[rows],
            "similarity": found.similarities[rows],
        }

    choice.evidence = evidence
    return choice
