"""`--dry-run`: tokenise the first few MB of each feed and scale up. Nothing is written."""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field

from tokenmill import storage
from tokenmill.counts import format_bytes
from tokenmill.errors import UsageError
from tokenmill.materialize.build import Build
from tokenmill.materialize.feed import Lane
from tokenmill.materialize.summary import BuildResult
from tokenmill.materialize.worker import Worker
from tokenmill.report import printable, table

_SAMPLE_BYTES = 4 << 20
_SAMPLE_UNITS = 64
_INDEX_BYTES = 20  # a document


@dataclass
class _Sample:
    consumed: int = 0  # input bytes
    fetched: int = 0
    tokens: Counter[Lane] = field(default_factory=Counter)
    documents: Counter[Lane] = field(default_factory=Counter)


def _sample(index: int, worker: Worker) -> _Sample:
    sample, seen = _Sample(), 0
    for number in range(min(len(worker.build.feeds[index].units), _SAMPLE_UNITS)):
        consumed, fetched = sample.consumed, sample.fetched
        with closing(worker.build.task(index, number).read()) as batches:
            for batch in batches:
                for lane, documents in batch.lanes.items():
                    sample.tokens[lane] += int(worker.tokenise(documents, Counter()).lengths.sum())
                    sample.documents[lane] += len(documents)
                    seen += documents.nbytes
                sample.consumed = consumed + batch.consumed
                sample.fetched = fetched + (batch.fetched or batch.consumed)
                if seen >= _SAMPLE_BYTES:
                    return sample
    return sample


def estimate(build: Build, out: str) -> BuildResult:
    worker, result = Worker(build), BuildResult(out)
    rows = [["split", "source", "on offer", "wanted", "enough"]]
    download = disk = 0.0
    for index, feed in enumerate(build.feeds):
        size = feed.size
        if feed.in_memory and not size:
            raise UsageError("An IterableDataset has no size for a dry run to scale up to.")
        sample = _sample(index, worker)
        scale = max(size / (sample.consumed or 1), 1)
        offered = {lane: sample.tokens[lane] * scale for lane in feed.caps}
        shares = {
            lane: 1 if cap is None or cap > offered[lane] else cap / (offered[lane] or 1)
            for lane, cap in feed.caps.items()
        }
        if any(storage.is_remote(file.url) for file in feed.files):
            needed = max(shares[lane] for lane in shares if lane.split == feed.split)
            download += sample.fetched * scale * needed
        for lane, cap in feed.caps.items():
            taken = offered[lane] * min(shares[lane], shares[Lane(feed.split, lane.source)])
            count = taken * sample.documents[lane] / (sample.tokens[lane] or 1)
            disk += taken * build.info.dtype.itemsize + count * _INDEX_BYTES
            result.tokens.setdefault(lane.split, {})[lane.source] = round(taken)
            result.documents.setdefault(lane.split, {})[lane.source] = round(count)
            enough = "" if cap is None else "yes" if offered[lane] >= cap else "NO"
            wanted = "all" if cap is None else f"{cap:,}"
            rows.append([*lane, f"{float(f'{offered[lane]:.3g}'):,.0f}", wanted, enough])
    summary = (
        f"Estimated from the first {format_bytes(_SAMPLE_BYTES)} of each input, in tokens:\n"
        f"{table(rows, left=2)}\n"
        f"Expect about {format_bytes(download)} of download and {format_bytes(disk)} in {out}. "
        "Nothing was written."
    )
    return BuildResult(out, result.tokens, result.documents, printable(summary))
