"""The first step of `dedup --passages`: a record of the spans of each unit, by their anchors.

A source's records depend on nothing but that source and the window, so `--against` can keep them.
After the sections of spans comes one with the repeats that were found within single blocks.
"""

import numpy as np

from tokenmill.curate import key_ranges
from tokenmill.curate.key_ranges import ENTRY, Entries
from tokenmill.curate.passages import job as jobs
from tokenmill.curate.passages.job import PassageJob, ScannedUnit
from tokenmill.curate.passages.kernels import list_spans
from tokenmill.formats.protocol import Offsets
from tokenmill.memory import retain_freed_memory
from tokenmill.parallel.records import Sections
from tokenmill.parallel.units import Spread, Step, map_units


def record_spans(job: PassageJob, spread: Spread) -> None:
    sizes = [unit.documents.tokens for unit in job.units]
    step = Step("hashing", _list_unit, job, job.units, sizes)
    map_units(step, [unit.record for unit in job.units], spread)


def expected_spans(job: PassageJob, tokens: int) -> int:
    return tokens * 4 // job.window


def spans_in(job: PassageJob, unit: ScannedUnit, low: int, high: int) -> Entries:
    """Read the unit's spans that have keys from `low` to `high`. Their place is an offset in it."""
    return key_ranges.read_range(unit.record, _section_bits(job, unit), low, high)


def own_claims(job: PassageJob, unit: ScannedUnit) -> Offsets:
    """Read the unit's repeats of itself, as rows like those of `matching.claims_in`."""
    section = 1 << _section_bits(job, unit)
    claims = np.frombuffer(unit.record.read(section, section + 1), "<i8").reshape(-1, 3)
    placed: Offsets = claims + np.array([unit.position, 0, unit.position])
    return placed


def _section_bits(job: PassageJob, unit: ScannedUnit) -> int:
    return key_ranges.section_bits(expected_spans(job, unit.documents.tokens))


def _list_unit(job: PassageJob, unit: ScannedUnit) -> Sections:
    retain_freed_memory()
    bounds, parts, claims = job.bounds(unit), [], [np.empty((0, 3), np.int64)]
    for start in range(0, unit.documents.tokens, jobs.BLOCK_TOKENS):
        _, ids = job.block(unit, start, 0, job.window - 1)
        inside = bounds[slice(*bounds.searchsorted([start, start + len(ids)]))] - start
        marks = np.flatnonzero(job.is_mark(unit.source, ids))
        edges = np.sort(np.concatenate([[0, len(ids)], inside, marks, marks + 1]))
        (long,) = (np.diff(edges) >= job.window).nonzero()
        keys, offsets, checks, repeats = list_spans(ids, edges[long], edges[long + 1], job.window)
        parts.append(entries := np.empty(len(keys), ENTRY))
        entries["key"], entries["check"], entries["place"] = keys, checks, offsets + start
        claims.append(repeats + np.array([start, 0, start]))
    sections = key_ranges.sections_of(parts, _section_bits(job, unit))
    return [*sections, np.concatenate(claims).astype("<i8").tobytes()]
