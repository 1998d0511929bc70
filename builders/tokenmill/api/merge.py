"""`merge` joins token files, skipping and repeating parts. `merge_expanded` is GoLLeM's merge."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from tokenmill import storage
from tokenmill.counts import Count, parse_count
from tokenmill.curate.ranges import read_ranges
from tokenmill.errors import DataError, UsageError
from tokenmill.exporters.export import within_memory, write_merged
from tokenmill.exporters.options import Written
from tokenmill.exporters.selection import joined, refuse_lost_mask

# mypy does not know that the repository's loaders/ is installed as this package.
from tokenmill.loaders.gollem_v5.parts import (  # type: ignore[import-not-found]
    OS_REPEAT,
    Parts,
    expanded,
)
from tokenmill.output.guard import Inputs
from tokenmill.output.landing import local_output
from tokenmill.report import log
from tokenmill.tokens import compose
from tokenmill.tokens.open import open_corpus, pin_tokens

Path = str | os.PathLike[str]
_Value = TypeVar("_Value")


def merge(
    paths: Path | Sequence[Path],
    out: Path,
    *,
    skip: Mapping[Any, Path | Sequence[Path]] | None = None,
    repeat: Mapping[Any, Count] | None = None,
    expect_tokens: Count | None = None,
    split: str | None = None,
    source: str | None = None,
    dtype: DTypeLike | None = None,
    eos_id: int | None = None,
    drop_mask: bool = False,
) -> Written:
    """Write `paths` end to end as one file, with an index if all of them know their documents.

    `skip` maps a path to the ranges files of what to leave out of it; `repeat`, to how many times
    it is written. `eos_id` finds the documents of inputs that have no index. Data with a loss mask
    is refused without `drop_mask`.
    """
    target, locations = local_output(out), _listed(paths)
    if not locations:
        raise UsageError("There is nothing to merge. Name at least one input.")
    expected = None if expect_tokens is None else parse_count(expect_tokens, "--expect-tokens")
    skips = {key: _listed(files) for key, files in _by_input(skip, locations, "--skip").items()}
    times = {
        key: parse_count(count, "--repeat", minimum=0)
        for key, count in _by_input(repeat, locations, "--repeat").items()
    }
    inputs = Inputs(locations, [file for files in skips.values() for file in files])
    inputs.refuse_file(target)

    parts = []
    for location in locations:
        corpus = open_corpus(location, dtype=dtype, eos_id=eos_id)
        part = joined(corpus, split, source)
        if split is None and len(corpus.splits) > 1:
            log.info(
                "Only the train split of %s is merged; --split takes another.",
                storage.shown(location),
            )
        if eos_id is not None:
            with within_memory("Leave out --eos-id"):
                part = compose.with_bounds(part, eos_id)
        if files := skips.get(_identity(location)):
            kept = compose.skip(part, np.concatenate([read_ranges(file, part) for file in files]))
            log.info(
                "Skipping %s tokens of %s.", f"{len(part) - len(kept):,}", storage.public(location)
            )
            part = kept
        parts.append(compose.repeat(part, times.get(_identity(location), 1)))
    view = compose.concatenate(parts)
    if expected is not None and len(view) != expected:
        sizes = ", ".join(
            f"{len(part):,} from {storage.public(location)}"
            for location, part in zip(locations, parts, strict=True)
        )
        raise DataError(
            f"The merge would have {len(view):,} tokens ({sizes}), not the {expected:,} of "
            "--expect-tokens. Nothing was written."
        )
    if not drop_mask:
        refuse_lost_mask(parts, "A merged file")
    if view.num_documents is None and any(part.num_documents for part in parts):
        log.warning(
            "Not every input has an index, so the output has none. --eos-id would make one."
        )
    return write_merged(view, target, inputs)


def merge_expanded(
    corpus: Path,
    fineweb: Path,
    openstax: Path,
    overlap: Path,
    out: Path,
    os_repeat: int = OS_REPEAT,
    *,
    strict: bool = False,
) -> Written:
    """Write the GoLLeM-v5 corpus, then FineWeb less `overlap`, then OpenStax `os_repeat` times.

    Counts other than the published ones give a warning, or an error if `strict`.
    """
    parts = Parts(*map(storage.pin, (corpus, fineweb, openstax, overlap)))
    target = local_output(out)
    inputs = Inputs([parts.corpus, parts.fineweb, parts.openstax], [parts.overlap])
    inputs.refuse_file(target)
    return write_merged(expanded(parts, os_repeat, strict), target, inputs)


def _listed(paths: Path | Sequence[Path]) -> list[str]:
    return [
        pin_tokens(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)
    ]


def _identity(location: str) -> str:
    return location if storage.is_remote(location) else os.path.realpath(location)


def _by_input(
    given: Mapping[Any, _Value] | None, locations: list[str], flag: str
) -> dict[str, _Value]:
    known, found = set(map(_identity, locations)), {}
    for path, value in (given or {}).items():
        key = _identity(pin_tokens(path))
        if key not in known:
            raise UsageError(f"{flag} names {path}, which is not one of the inputs.")
        if key in found:
            raise UsageError(f"{flag} names {path} twice, by different paths. Spell it one way.")
        found[key] = value
    return found
