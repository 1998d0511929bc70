"""Hold the files of a built dataset to its manifest: sizes, checksums and indexes."""

from collections.abc import Iterator

import numpy as np

from tokenmill import storage
from tokenmill.errors import DataError, NotFoundError
from tokenmill.formats.built import ShardFiles, shard_sums, summed_files
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.manifest import Manifest, Shard
from tokenmill.formats.megatron import MegatronIndex
from tokenmill.report import progress
from tokenmill.storage.checked import CheckRecord
from tokenmill.storage.checksums import BLOCK, ENTRY, block_sums, digest

_READ = 16 * BLOCK


def check_built(corpus: Corpus) -> Iterator[str]:
    """Read every file afresh, and yield each way in which one differs from the manifest.

    What passes is recorded as checked, so that readers do not hash it again.
    """
    manifest = corpus.manifest
    assert manifest is not None
    yield from check_small_files(corpus.location, manifest)
    with progress("checksums", sum(shard.tokens for shard in manifest.shards())) as advance:
        for shard in manifest.shards():
            if problem := check_shard(corpus.location, manifest, shard):
                yield problem
            advance(shard.tokens)


def check_small_files(folder: str, manifest: Manifest) -> Iterator[str]:
    """Yield what is wrong with the files that belong to no shard, such as the tokenizer's."""
    for name, checksum in manifest.files.items():
        try:
            if digest(storage.read_bytes(storage.join(folder, name))) != checksum:
                yield f"{name} fails its checksum. Delete it and run the build again."
        except NotFoundError:
            yield f"{name} is missing. Run the build again."


def check_shard(folder: str, manifest: Manifest, shard: Shard) -> str | None:
    """Read one shard's files afresh, and return what is wrong with them, if anything."""
    problem = _check_files(folder, manifest, shard)
    problem = problem or _check_index(
        ShardFiles(folder, manifest, storage.Cache()), manifest, shard
    )
    return problem and f"{problem} Delete it and run the build again: only its unit is redone."


def _check_files(folder: str, manifest: Manifest, shard: Shard) -> str | None:
    sizes = shard.sizes(manifest.width, manifest.columns)
    for suffix, size in sizes.items():
        file = storage.stat(storage.join(folder, shard.path + suffix))
        if file is None:
            return f"{shard.path}{suffix} is missing."
        if file.size != size:
            return f"{shard.path}{suffix} is {file.size:,} bytes; the manifest says {size:,}."
    sums = storage.read_bytes(storage.join(folder, f"{shard.path}.sum"))
    if digest(sums) != shard.checksum:
        return f"{shard.path}.sum fails its checksum."
    problem = None
    for suffix, size, first in summed_files(shard, manifest.width, manifest.columns):
        location = storage.join(folder, shard.path + suffix)
        # Its stamp is taken before the reading, so a write in the meantime voids the record.
        record = CheckRecord.of_file(location, shard_sums(folder, shard, first))
        if (byte := _first_damage(location, size, sums[first * ENTRY :])) is None:
            if record:
                record.add()
            continue
        if record:
            record.forget()
        found = f"{shard.path}{suffix} fails its checksum in the MiB from byte {byte:,}."
        problem = problem or found
    return problem


def _first_damage(location: str, size: int, entries: bytes) -> int | None:
    """Return the byte at which the first block that fails its checksum starts."""
    for start in range(0, size, _READ):
        found = np.frombuffer(block_sums(storage.read_bytes(location, start, start + _READ)), "<u8")
        wrong = found != np.frombuffer(entries, "<u8", len(found), start // BLOCK * ENTRY)
        if wrong.any():
            return start + int(wrong.argmax()) * BLOCK
    return None


def _check_index(files: ShardFiles, manifest: Manifest, shard: Shard) -> str | None:
    name = f"{shard.path}.idx"
    index = MegatronIndex(files.blob(shard, ".idx"), name)
    try:
        found = index.dtype.itemsize, index.num_documents, int(index.bounds(0, shard.documents)[-1])
    except DataError as error:
        return str(error)
    if found != (manifest.width, shard.documents, shard.tokens):
        return f"{name} disagrees with the manifest on the width, documents or tokens of its shard."
    return None
