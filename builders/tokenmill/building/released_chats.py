"""Hold the conversations that release 0.2 stored to the ids and masks that they get today.

That release ignored weights and several other fields, so the same command on the same files may now
give other shards.
"""

from collections import Counter
from contextlib import closing

import numpy as np

from tokenmill import storage
from tokenmill.building.build import Build
from tokenmill.building.copies import HeldOut
from tokenmill.building.feed import is_reserve
from tokenmill.building.rereading import ChangedInputError, as_recorded
from tokenmill.building.task import Task
from tokenmill.building.tokenising import Tokeniser
from tokenmill.building.work_records import forget_lost_shards, load_record
from tokenmill.documents.documents import MASK, Documents
from tokenmill.formats.manifest import MASK as MASK_SUFFIX
from tokenmill.formats.manifest import Shard
from tokenmill.ragged import Ragged


def confirm_conversations(build: Build) -> None:
    """Tokenise the stored conversations again, and raise `ChangedInputError` if any differs."""
    tokenise = Tokeniser(build, 1, None)
    for index, feed in enumerate(build.feeds):
        if feed.is_chat and not is_reserve(feed.split):
            for number in range(len(feed.units)):
                _confirm_unit(build, build.task(index, number), tokenise)


def _confirm_unit(build: Build, task: Task, tokenise: Tokeniser) -> None:
    record = load_record(build, task)
    forget_lost_shards(build, record)
    unchecked = {
        dest: _StoredShards(build, [stored.shard for stored in progress.shards])
        for dest, progress in record.destinations.items()
        if progress.shards
    }
    if not unchecked:
        return
    with closing(as_recorded(task, record).read(HeldOut())) as batches:
        for batch in batches:
            for dest, documents in batch.destinations.items():
                if dest in unchecked and len(documents):
                    unchecked[dest].compare(tokenise(documents, Counter()))
            if not any(shards.left for shards in unchecked.values()):
                return
    raise _outdated(build)


class _StoredShards:
    """The shards of one destination, which are compared from their first token on."""

    def __init__(self, build: Build, shards: list[Shard]) -> None:
        self._build, self.left, self._at = build, shards[::-1], 0

    def compare(self, documents: Documents) -> None:
        masks = documents.columns[MASK]
        assert isinstance(masks, Ragged)
        ids, mask = documents.content.values, masks.values
        while self.left and len(ids):
            shard = self.left[-1]
            count = min(len(ids), shard.tokens - self._at)
            same_mask = (
                mask[:count].all()
                if shard.target_tokens is None
                else self._holds(shard.path + MASK_SUFFIX, mask[:count])
            )
            if not (same_mask and self._holds(f"{shard.path}.bin", ids[:count])):
                raise _outdated(self._build)
            ids, mask, self._at = ids[count:], mask[count:], self._at + count
            if self._at == shard.tokens:
                self.left.pop()
                self._at = 0

    def _holds(self, name: str, values: np.ndarray) -> bool:
        start = self._at * values.itemsize
        stored = storage.read_bytes(self._build.path(name), start, start + values.nbytes)
        return stored == values.tobytes()


def _outdated(build: Build) -> ChangedInputError:
    return ChangedInputError(
        f"{storage.shown(build.folder)} was built by an older release, which gave its "
        "conversations other ids or targets: it ignored fields such as `weight` and `system`. "
        "Pass --overwrite to build it again."
    )
