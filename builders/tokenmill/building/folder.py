"""A build's output folder: which files are ours, and the changes that publish or replace them.

A build works in place, under the marker of `output.commit`. A dataset that replaces a finished
one is built aside instead, and swapped in when it is whole.
"""

import itertools
import os
from collections.abc import Collection, Iterable, Mapping

from tokenmill import storage
from tokenmill.building.saved_plan import PLAN, load_plan
from tokenmill.building.task import RECORDS
from tokenmill.building.work_records import read_checked, write_checked
from tokenmill.cards import render_card
from tokenmill.errors import DataError, NotFoundError
from tokenmill.formats.manifest import (
    MANIFEST,
    TOKENIZER_FILES,
    WORK,
    Manifest,
    is_shard_file,
    read_manifest,
)
from tokenmill.output import commit
from tokenmill.output.commit import Change, Move, NewFile
from tokenmill.report import log
from tokenmill.storage.checksums import digest
from tokenmill.storage.marker import INCOMPLETE
from tokenmill.tokens.held_out import RESERVE

CARD = "README.md"
ASIDE = f"{WORK}/next"
_SWAP = f"{WORK}/swap"
_WRITTEN = f"{WORK}/written"  # hashes of the cards and tokenizer files that builds wrote here
_TOP = (MANIFEST, CARD, *TOKENIZER_FILES)
_NOTICE = b"tokenmill is building this dataset, or was interrupted. Run the same command again.\n"


def sizes(folder: str) -> dict[str, int]:
    return {file.name: file.size for file in storage.list_files(folder)}


def _read(folder: str, name: str) -> bytes | None:
    try:
        return storage.read_bytes(storage.join(folder, name))
    except NotFoundError:
        return None


def last_manifest(folder: str) -> Manifest | None:
    """Read the manifest of the last build to finish here, whatever has begun since."""
    try:
        return read_manifest(folder)
    except DataError:
        return None


def is_claimed(folder: str) -> bool:
    """Tell whether a build has been here. One sign will do, since the others may be damaged."""
    manifest = storage.join(folder, MANIFEST)
    return (
        storage.stat(storage.join(folder, PLAN)) is not None
        or commit.is_marked_with(folder, _NOTICE)
        or bool(storage.stat(manifest) and b'"tokenmill"' in storage.read_bytes(manifest, 0, 64))
    )


def refuse_strangers(folder: str, names: Iterable[str], extras: Mapping[str, bytes]) -> None:
    """Refuse an unclaimed folder that has somebody else's file under one of our names."""
    clashes = [name for name in names if name in (*_TOP, INCOMPLETE) or is_shard_file(name)]
    same = [name for name in clashes if name in extras and _read(folder, name) == extras[name]]
    commit.refuse_foreign(folder, clashes, same)


def mark(folder: str) -> None:
    commit.mark(folder, _NOTICE)


def _written(folder: str) -> set[str]:
    return set(read_checked(storage.join(folder, _WRITTEN)) or ())


def _keep_edits(folder: str, coming: Mapping[str, bytes | None]) -> list[Move]:
    """Move aside a card or tokenizer that no build wrote, before it is replaced or removed."""
    present = {name: _read(folder, name) for name in coming}
    changing = {name: data for name, data in present.items() if data not in (None, coming[name])}
    written = _written(folder)
    if changing and (manifest := last_manifest(folder)):  # the work records may be gone
        written |= {*manifest.files.values(), digest(render_card(manifest).encode())}
    moves = []
    for name, data in changing.items():
        if digest(data or b"") not in written:
            stem, suffix = os.path.splitext(name)
            names = (f"{stem}.old{n if n > 1 else ''}{suffix}" for n in itertools.count(1))
            kept = next(other for other in names if _read(folder, other) in (None, data))
            moves.append(Move(name, kept))
            log.info("%s is not as tokenmill wrote it. It is kept as %s.", name, kept)
    return moves


def is_whole(folder: str, manifest: Manifest, extras: Mapping[str, bytes]) -> bool:
    return (
        manifest.shard_files().items() <= (found := sizes(folder)).items()
        and CARD in found
        and all(_read(folder, name) == data for name, data in extras.items())
    )


def publish(folder: str, manifest: Manifest, extras: Mapping[str, bytes]) -> None:
    storage.remove_temporaries(folder)
    wanted, found = manifest.shard_files(), sizes(folder)
    for name, size in wanted.items():
        if found.get(name) != size:
            raise DataError(
                f"{storage.join(folder, name)} was removed or changed during the build. "
                "Run the same command again."
            )
    # Remove the shards of units that ran ahead of a budget and were not needed.
    destinations = _destinations(folder, manifest)
    surplus = [name for name in found if name not in wanted and _is_shard(name, destinations)]
    files = {**extras, CARD: render_card(manifest).encode()}
    edits = _keep_edits(folder, files)
    hashes = _written(folder) | set(map(digest, files.values()))
    write_checked(storage.join(folder, _WRITTEN), sorted(hashes))
    files[MANIFEST] = manifest.to_bytes()
    new = [NewFile.of_bytes(name, data) for name, data in files.items()]
    commit.commit(folder, _NOTICE, [*surplus, *edits, *new])


def _destinations(folder: str, manifest: Manifest | None) -> set[str]:
    """List the folders of our shards. A copy such as `train.bak/` is not ours to delete."""
    plan, splits = load_plan(folder), manifest.splits if manifest else {}
    return {
        *(plan.destinations if plan else ()),
        *(f"{s}/{name}" for s in splits for name in splits[s]),
    }


def _is_shard(name: str, destinations: Collection[str]) -> bool:
    return is_shard_file(name) and name.rsplit("/", 2)[0] in destinations


def _is_work_file(name: str) -> bool:
    return name.startswith((f"{RECORDS}/", f"{RESERVE}/"))


def has_work(names: Iterable[str]) -> bool:
    return any(name == MANIFEST or is_shard_file(name) for name in names)


def release(folder: str) -> None:
    """Give up a folder in which nothing was built."""
    storage.remove_temporaries(folder)
    commit.apply(folder, [*filter(_is_work_file, sizes(folder)), PLAN, INCOMPLETE])


def _contents(aside: str) -> list[str]:
    """List a folder's files. The plan comes last, since a rerun judges the rest by it."""
    return sorted(sizes(aside), key=lambda name: name == PLAN)


def clear(aside: str) -> None:
    commit.apply(aside, _contents(aside))


def _clearing(folder: str, aside: str) -> list[Change]:
    """List the changes that remove the old dataset. Its manifest and plan go last."""
    old, names = last_manifest(folder), sizes(folder)
    coming = {name: _read(aside, name) for name in (CARD, *TOKENIZER_FILES)}
    coming = {name: data for name, data in coming.items() if data or (old and name in old.files)}
    destinations = _destinations(folder, old) | _destinations(aside, None)
    work = [name for name in names if _is_shard(name, destinations) or _is_work_file(name)]
    return [*_keep_edits(folder, coming), *work, *coming, MANIFEST, PLAN]


def swap_in(folder: str) -> None:
    """Replace the dataset in `folder` with the finished one that was built aside."""
    storage.write_bytes(storage.join(folder, _SWAP), b"clear")
    finish_swap(folder)


def is_swapping(folder: str) -> bool:
    return storage.stat(storage.join(folder, _SWAP)) is not None


def finish_swap(folder: str) -> bool:
    """Finish a swap that has begun, and return whether there was one."""
    step = _read(folder, _SWAP)
    if step is None:
        return False
    aside = storage.join(folder, ASIDE)
    changes: list[Change] = []
    if step == b"clear":
        changes += [*_clearing(folder, aside), NewFile.of_bytes(_SWAP, b"move")]
    changes += [Move(f"{ASIDE}/{name}", name) for name in _contents(aside)]
    commit.commit(folder, _NOTICE, changes)
    storage.remove(storage.join(folder, _SWAP))
    return True
