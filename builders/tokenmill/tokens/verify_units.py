"""Run the checks of `verify` as units: a shard's checksums, or a range of ids.

`verify` has no output folder. So the parts of a job array leave their records in the cache folder,
and the last run uses and removes those that it finds. Any other run trusts no earlier one.
"""

import contextlib
import functools
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tokenmill import storage
from tokenmill.formats.built_check import check_shard
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.manifest import Manifest
from tokenmill.parallel.records import Sections, records_for
from tokenmill.parallel.units import Spread, Step, map_units, run_units
from tokenmill.storage.checksums import digest
from tokenmill.tokens.cutting import fingerprint
from tokenmill.tokens.verify import Content

_TOKENS_A_PROCESS = 1 << 30


@dataclass(frozen=True)
class Verification:
    """One run of `verify`. In a part, each method does its share and returns no results."""

    corpus: Corpus
    spread: Spread
    folder: str

    def shards(self, location: str, manifest: Manifest) -> list[str]:
        """Return what is wrong with each shard that differs from the manifest."""
        shards = list(manifest.shards())
        sizes, shared = [shard.tokens for shard in shards], (location, manifest, shards)
        step = Step("checksums", _check_shard, shared, range(len(shards)), sizes)
        return list(filter(None, self._results(step, [shard.path for shard in shards])))

    def scans(self, contents: Sequence[Content]) -> list[list[dict[str, Any]]]:
        """Return the scans of each content's ranges."""
        units = [(place, *span) for place, each in enumerate(contents) for span in each.ranges()]
        step = Step("checking", _scan, contents, units, [stop - start for _, start, stop in units])
        key = [[c.label, c.tokens.vocab_size, c.tokens.dtype.name] for c in contents]
        scans: list[list[dict[str, Any]]] = [[] for _ in contents]
        for (place, _, _), found in zip(units, self._results(step, key), strict=False):
            scans[place].append(found)
        return scans

    def _results(self, step: Step[Any], key: Any) -> list[Any]:
        step = replace(step, size_a_process=_TOKENS_A_PROCESS)
        if not self.spread.part and not os.path.isdir(self.folder):
            return run_units(step, self.spread)
        data = list(map(fingerprint, self.corpus.all_tokens()))
        records = records_for(self.folder, step.label, [key, data], step.units)
        if self.spread.part:
            recorded: Step[Any] = replace(step, function=functools.partial(_as_json, step.function))
            map_units(recorded, records, self.spread)
            return []
        found = {n: json.loads(each.read()) for n, each in enumerate(records) if each.exists()}
        missing = [number for number in range(len(records)) if number not in found]
        found |= zip(missing, run_units(step.only(missing), self.spread), strict=True)
        return [found[number] for number in range(len(records))]


@contextlib.contextmanager
def verification(corpus: Corpus, spread: Spread) -> Iterator[Verification]:
    name = digest(os.fsencode(corpus.location))
    folder = os.path.join(storage.Cache().folder(), "verify", name)
    with spread.connected():
        yield Verification(corpus, spread, folder)
    if not spread.part:
        shutil.rmtree(folder, ignore_errors=True)


def _check_shard(shared: tuple[str, Manifest, Sequence[Any]], number: int) -> str | None:
    location, manifest, shards = shared
    return check_shard(location, manifest, shards[number])


def _scan(contents: Sequence[Content], unit: tuple[int, int, int]) -> dict[str, Any]:
    place, start, stop = unit
    return contents[place].scan(start, stop)


def _as_json(function: Callable[[Any, Any], Any], shared: Any, unit: Any) -> Sections:
    return [json.dumps(function(shared, unit)).encode()]
