"""No block of a built dataset is served unchecked, and none is checked twice."""

import os
import pickle
import shutil
import time

import numpy as np
import pytest

import tokenmill
from tests.support import builds, chats
from tests.support.token_files import documents, write_megatron
from tokenmill import DataError, NotFoundError, TokenStream, open_tokens, storage
from tokenmill.storage import blob, checked, summed_blob
from tokenmill.storage.checksums import BLOCK, block_sums, digest

DATA = np.random.default_rng(0).bytes(4 * BLOCK + 100)


def flip(path, at):
    """Flip a bit in place, and restore the modification time as `cp -p` would."""
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # the clock of files is coarse
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, at)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), at)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def hashed(monkeypatch):
    """The size of each block that a reader has hashed."""
    sizes = []
    monkeypatch.setattr(
        summed_blob, "block_sums", lambda data: sizes.append(len(data)) or block_sums(data)
    )
    return sizes


@pytest.fixture
def reopen(tmp_path):
    (tmp_path / "a.bin").write_bytes(DATA)
    (tmp_path / "a.sum").write_bytes(block_sums(DATA))
    sums = storage.Sums(str(tmp_path / "a.sum"), digest(block_sums(DATA)))
    return lambda sums=sums, **options: storage.open_blob(
        tmp_path / "a.bin", len(DATA), sums=sums, cache=storage.Cache(**options)
    )


def test_only_the_blocks_that_are_read_are_checked_and_once_between_readers(reopen, hashed):
    first, second = reopen(), reopen()
    assert second.read(0, 1) == DATA[:1]
    assert first.read(BLOCK - 1, 2) == DATA[BLOCK - 1 : BLOCK + 1]
    assert len(hashed) == 2
    for reader in second, pickle.loads(pickle.dumps(first)), reopen():
        assert reader.read(0, len(DATA)) == DATA
    assert sum(hashed) == len(DATA)


def test_every_way_of_reading_refuses_a_damaged_block_and_serves_the_others(reopen, tmp_path):
    flip(tmp_path / "a.bin", 2 * BLOCK + 5000)
    reader, out = reopen(), np.empty((2, 4), np.uint8)
    for read in (
        lambda at: reader.read(at, 4),
        lambda at: reader.read_into(out[0], at),
        lambda at: reader.gather([0, at], out),
        lambda at: storage.read_ranges([reader] * 2, [0, at], [4, 4], out),
    ):
        read(3 * BLOCK)
        with pytest.raises(DataError, match=r"a\.bin fails its checksum .* 2,097,152"):
            read(2 * BLOCK - 2)
    assert reopen(check=False).read(2 * BLOCK, BLOCK) != DATA[2 * BLOCK : 3 * BLOCK]


def test_a_write_voids_the_checks_even_under_an_open_reader(reopen, tmp_path, monkeypatch):
    monkeypatch.setattr(blob, "_CHECK_SECONDS", -1)
    (reader := reopen()).read(0, len(DATA))
    flip(tmp_path / "a.bin", BLOCK)
    for each in reader, reopen():
        with pytest.raises(DataError, match="fails its checksum"):
            each.read(BLOCK, 1)


def test_checks_against_one_manifest_do_not_count_for_another(reopen, tmp_path):
    reopen().read(0, len(DATA))
    other = block_sums(DATA[:BLOCK] + bytes(len(DATA) - BLOCK))
    (tmp_path / "b.sum").write_bytes(other)
    sums = storage.Sums(str(tmp_path / "b.sum"), digest(other))
    reopen(sums).read(0, 1)
    with pytest.raises(DataError, match="fails its checksum"):
        reopen(sums).read(BLOCK, 1)


def test_a_cache_that_cannot_be_written_costs_each_reader_one_check(reopen, tmp_path, hashed):
    reader = reopen(dir=str(tmp_path / "a.sum" / "cache"))
    for _ in range(2):
        assert reader.read(0, len(DATA)) == DATA
        blob._keep_open(0)
    assert sum(hashed) == len(DATA)


def test_a_file_without_its_checksums_is_read_only_with_checks_off(reopen, tmp_path):
    (tmp_path / "a.sum").unlink()
    with pytest.raises(NotFoundError, match=r"a\.sum is missing.*check=False"):
        reopen().read(0, 1)
    assert reopen(check=False).read(0, 1) == DATA[:1]


def test_old_records_are_removed(reopen, tmp_path, monkeypatch):
    monkeypatch.setattr(checked, "_has_pruned", False)
    for digit in "0123456789abcdef":
        (old := tmp_path / "cache/checked" / digit / "old").parent.mkdir(parents=True)
        old.touch()
        os.utime(old, (0, time.time() - 100 * 24 * 3600))
    reopen(dir=str(tmp_path / "cache")).read(0, 1)
    assert len(list(tmp_path.glob("cache/checked/*/old"))) == 15


def read_all(data, **options):
    return open_tokens(data, **options)[:], list(TokenStream(data, 64, 4, epochs=1, **options))


def test_damage_that_verify_finds_voids_an_earlier_check(tmp_path, monkeypatch):
    monkeypatch.setattr(checked, "stamp_of", lambda status: f"{status.st_ino:x}")  # a disk decays
    tokenmill.build(write_megatron(tmp_path / "in", documents(100)), tmp_path / "d", val_ratio=0)
    flip(next(tmp_path.glob("d/train/**/*.bin")), 10)
    with pytest.raises(DataError):
        tokenmill.verify(tmp_path / "d")
    with pytest.raises(DataError, match="fails its checksum"):
        read_all(tmp_path / "d")


def test_half_a_copy_is_refused_at_its_first_read(tmp_path):
    source = write_megatron(tmp_path / "in", documents(100))
    tokenmill.build(source, tmp_path / "d", val_ratio=0, shard_tokens=1000)
    last = max(tmp_path.glob("d/train/**/*.bin"))
    for file in last.parent.glob(f"{last.stem}.*"):
        file.unlink()
    with pytest.raises(NotFoundError, match=rf"{last.name} is missing.*partial=True"):
        open_tokens(tmp_path / "d")[0]
    assert len(open_tokens(tmp_path / "d/train/default", partial=True)[:])


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    builds.train(folder / "tok")
    builds.write_jsonl(folder / "a.jsonl", builds.texts(60))
    tokenmill.build(folder / "a.jsonl", folder / "data", folder / "tok", val_ratio=0, keep="text")
    tokenmill.select(folder / "data", folder / "view", where="tokens > 20")
    (folder / "chats").mkdir()
    shutil.copytree(chats.build_mix(folder / "chats")[0], folder / "chat")
    return folder


COMMANDS = {
    "stream": lambda data, out: list(TokenStream(data, 64, 2, epochs=1, packing="documents")),
    "loader": lambda data, out: list(
        tokenmill.load_dataset(
            "loaders/token_bin", data_dir=str(data), context_size=64, split="train", streaming=True
        )
    ),
    "export": lambda data, out: tokenmill.export(data, "megatron", out),
    "merge": lambda data, out: tokenmill.merge([data], out / "all.bin"),
    "build": lambda data, out: tokenmill.build(data, out),
    "publish": lambda data, out: tokenmill.export(data, "parquet", out),
    "dedup": lambda data, out: tokenmill.dedup(data, out),
    "select": lambda data, out: tokenmill.select(data, out, where="text <> ''"),
}


@pytest.mark.parametrize(
    ("opened", "damaged", "commands"),
    [
        ("data", "data/train/**/*.bin", "stream loader export merge build publish dedup"),
        ("data/train", "data/train/**/*.bin", "stream export"),
        ("view", "data/train/**/*.bin", "stream build"),
        ("data", "data/train/**/*.idx", "stream export select"),
        ("data", "data/train/**/*.parquet", "select build"),
        ("view", "view/view.rows", "stream export"),
        ("view", "view/removed.parquet", "select"),
        ("chat", "chat/train/chat/**/*.mask", "stream build"),
    ],
)
def test_nothing_serves_or_copies_a_flipped_bit(originals, tmp_path, opened, damaged, commands):
    copy = shutil.copytree(originals, tmp_path / "copy")
    file = min(copy.glob(damaged))
    flip(file, file.stat().st_size // 2)
    for name in commands.split():
        with pytest.raises(DataError, match=rf"{file.name} fails its checksum"):
            COMMANDS[name](copy / opened, tmp_path / name)


def test_a_stream_with_checks_off_hashes_nothing(originals, tmp_path, hashed):
    copy = shutil.copytree(originals / "data", tmp_path / "copy")
    assert list(TokenStream(copy, 64, 2, epochs=1, check=False))
    assert not hashed


def test_a_build_and_a_verify_count_as_the_check(tmp_path, hashed):
    data, copy = tmp_path / "data", tmp_path / "copy"
    for count in 100, 120:  # the second is built aside, and moved into place
        source = write_megatron(tmp_path / "in" / str(count), documents(count))
        tokenmill.build(source, data, val_ratio=0, overwrite=True)
        read_all(data, cache_dir=tmp_path / "own cache")
    shutil.copytree(data, copy)
    tokenmill.verify(copy)
    read_all(copy)
    assert not hashed
    files = sorted(shutil.copytree(data, tmp_path / "fresh").rglob("*"))
    read_all(tmp_path / "fresh")
    assert hashed
    assert sorted((tmp_path / "fresh").rglob("*")) == files
