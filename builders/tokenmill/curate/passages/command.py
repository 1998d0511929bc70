"""Run the steps of `dedup --passages` in turn, and write the view."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from tokenmill.curate.candidates import Candidates
from tokenmill.curate.choice import Selection
from tokenmill.curate.passages.anchors import claim_records, record_claims
from tokenmill.curate.passages.choosing import Chooser
from tokenmill.curate.passages.claims import record_cuts
from tokenmill.curate.passages.job import PassageJob, ScannedSource
from tokenmill.curate.passages.spans import record_spans
from tokenmill.curate.ranking import RankedSource, kept_hashes
from tokenmill.curate.view_output import ViewOutput
from tokenmill.curate.writing import write_view
from tokenmill.errors import UsageError
from tokenmill.parallel.units import Spread, part_is_done
from tokenmill.report import printable
from tokenmill.tokenizer import TokenizerSpec

_LONGEST_UNIT = 1 << 32  # tokens, since an entry holds an offset in 32 bits
_REPORTED, _PRINTED, _EXCERPT = 100, 5, 72


def cut_passages(
    candidates: Candidates,
    ranked: Sequence[RankedSource],
    spared: Collection[str],
    window: int,
    tokenizer: TokenizerSpec,
    output: ViewOutput,
    work: str,
    spread: Spread,
) -> Selection:
    """Write the view. A part does only its share of the first step that is not yet complete."""
    if candidates.tokens.info.rows_are_samples:
        raise UsageError("--passages cuts documents, but this data has whole training rows.")
    fixed = len(ranked) - len(candidates.sources)
    sources = [
        ScannedSource(
            tokens,
            kept_hashes() if name.path else work,
            may_be_cut=place >= fixed and name.source not in spared,
        )
        for place, (name, _, tokens) in enumerate(ranked)
    ]
    job = PassageJob(sources, window, tokenizer)
    if any(unit.documents.tokens >= _LONGEST_UNIT for unit in job.units):
        raise UsageError(
            "--passages takes documents of up to 4 billion tokens, and this data has a longer "
            "one. Check --eos-id."
        )

    def part_ends(what: str) -> Selection:
        return Selection(output.folder, {}, {}, {}, {}, part_is_done(what))

    was_hashed = all(unit.record.exists() for unit in job.units)
    record_spans(job, spread)
    if spread.part and not was_hashed:
        return part_ends("hashed")
    was_matched = all(record.exists() for record in claim_records(job, work))
    record_claims(job, work, spread)
    if spread.part and not was_matched:
        return part_ends("matched")
    found = record_cuts(job, work, spread)
    if spread.part:
        return part_ends("cut")

    chooser = Chooser(candidates, job, [each.name for each in ranked], fixed)
    view = write_view(candidates, chooser.choice(found, work), output)
    commonest = chooser.commonest(_REPORTED)
    lines = [view.summary, *(["The passages that were cut most often:"] if commonest else [])]
    for passage in commonest[:_PRINTED]:
        text = " ".join(passage["text"].split())
        excerpt = text if len(text) <= _EXCERPT else f"{text[:_EXCERPT]}..."
        lines.append(printable(f"  {passage['times']:,} x {passage['tokens']:,} tokens: {excerpt}"))
    return replace(view, summary="\n".join(lines), report={"passages": commonest})
