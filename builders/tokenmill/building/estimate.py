"""`--dry-run`: tokenise the first few MB of each feed and scale up. Nothing is written."""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field

from tokenmill import storage
from tokenmill.building.build import Build
from tokenmill.building.copies import HeldOut
from tokenmill.building.feed import Destination, is_reserve
from tokenmill.building.summary import BuildResult
from tokenmill.building.worker import Worker
from tokenmill.counts import format_bytes
from tokenmill.errors import UsageError
from tokenmill.report import printable, table

_SAMPLE_BYTES = 4 << 20
_SAMPLE_UNITS = 64
_INDEX_BYTES = 20  # a document


@dataclass
class _Measured:
    consumed: int = 0  # input bytes
    fetched: int = 0
    tokens: Counter[Destination] = field(default_factory=Counter)
    documents: Counter[Destination] = field(default_factory=Counter)


def _sample(index: int, worker: Worker) -> _Measured:
    sample, seen = _Measured(), 0
    for number in range(min(len(worker.build.feeds[index].units), _SAMPLE_UNITS)):
        consumed, fetched = sample.consumed, sample.fetched
        with closing(worker.build.task(index, number).read(HeldOut())) as batches:
            for batch in batches:
                for dest, documents in batch.destinations.items():
                    sample.tokens[dest] += int(worker.tokenise(documents, Counter()).lengths.sum())
                    sample.documents[dest] += len(documents)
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
        offered = {dest: sample.tokens[dest] * scale for dest in feed.caps}
        shares = {
            dest: 1 if cap is None or cap > offered[dest] else cap / (offered[dest] or 1)
            for dest, cap in feed.caps.items()
        }
        if any(storage.is_remote(file.url) for file in feed.files):
            needed = max(shares[dest] for dest in shares if dest.split == feed.split)
            reads = 2 if is_reserve(feed.split) else 1  # to hash it, and to store it
            download += sample.fetched * scale * needed * reads
        for dest, cap in feed.caps.items():
            taken = offered[dest] * min(shares[dest], shares[Destination(feed.split, dest.source)])
            count = taken * sample.documents[dest] / (sample.tokens[dest] or 1)
            disk += taken * build.info.dtype.itemsize + count * _INDEX_BYTES
            if is_reserve(dest.split):
                continue
            result.tokens.setdefault(dest.split, {})[dest.source] = round(taken)
            result.documents.setdefault(dest.split, {})[dest.source] = round(count)
            enough = "" if cap is None else "yes" if offered[dest] >= cap else "NO"
            wanted = "all" if cap is None else f"{cap:,}"
            rows.append([*dest, f"{float(f'{offered[dest]:.3g}'):,.0f}", wanted, enough])
    summary = (
        f"Estimated from the first {format_bytes(_SAMPLE_BYTES)} of each input, in tokens:\n"
        f"{table(rows, left=2)}\n"
        + "".join(f"{note}\n" for note in build.notes)
        + f"Expect about {format_bytes(download)} of download and {format_bytes(disk)} in {out}. "
        "Nothing was written."
    )
    return BuildResult(out, result.tokens, result.documents, printable(summary))
