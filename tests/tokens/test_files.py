import io
import shutil
import tarfile

import numpy as np
import pytest

import tokenmill
from tests.support.token_files import documents, flat, write_llmc, write_megatron, write_raw
from tokenmill import DataError, TokenStream, UsageError, open_tokens, verify
from tokenmill.formats.origin import origin_bytes
from tokenmill.formats.protocol import TokenInfo

DOCS = documents(100)


@pytest.fixture
def built(tmp_path):
    source = open_tokens(write_megatron(tmp_path / "in" / "x", DOCS))
    tokenmill.build(source, tmp_path / "data", shard_tokens=1000, val_ratio=0)
    return tmp_path / "data"


def test_shards_without_their_manifest_are_refused_unless_that_is_meant(built, tmp_path):
    shard = min(built.rglob("*.bin"))
    shutil.copytree(shard.parent, tmp_path / "a b" / "flat")
    (built / "manifest.json").unlink()
    for path in built, built / "train", shard, built / "**/*.bin", tmp_path / "a b" / "flat":
        for command in open_tokens, verify:
            with pytest.raises(DataError, match=r"no manifest\.json lists it.*--partial"):
                command(path)
        assert open_tokens(path, partial=True)[:5].tolist() == flat(DOCS)[:5]


def test_a_folder_or_glob_that_lacks_the_last_shard_of_its_manifest_is_refused(built):
    last = max(built.rglob("*.bin"))
    for file in last.parent.glob(f"{last.stem}.*"):
        file.unlink()
    for path in built / "train", built / "train/*/*/*.bin":
        with pytest.raises(DataError, match=rf"{last.name} is missing.*--partial"):
            open_tokens(path)
        assert 0 < len(open_tokens(path, partial=True)) < len(flat(DOCS))


def test_a_shard_of_a_whole_dataset_opens_without_a_word(built, caplog):
    assert verify(min(built.rglob("*.bin")))["tokens"]
    assert "manifest" not in caplog.text


def test_checksums_are_not_read_as_ids(built):
    with pytest.raises(DataError, match="holds no ids"):
        open_tokens(min(built.rglob("*.sum")), dtype="uint16")


def test_a_folder_of_another_container_is_refused_by_name(tmp_path):
    for name in "mds/shard.00000.mds", "mds/index.json", "lance/data/0.lance":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"{}")
    (tmp_path / "wds").mkdir()
    with tarfile.open(tmp_path / "wds" / "000.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("0.txt"), io.BytesIO())
    for folder, what in {"mds": "MDS", "lance": "Lance", "wds": "WebDataset"}.items():
        with pytest.raises(DataError, match=what):
            open_tokens(tmp_path / folder)


def test_an_mds_shard_under_another_name_is_not_read_as_ids(tmp_path):
    config, ids = b'{"format": "mds"}   ', np.array(flat(DOCS), "<u2").tobytes()
    start = 16 + len(config)
    table = np.array([2, start, start + 100, start + len(ids)], "<u4").tobytes()
    (tmp_path / "x.bin").write_bytes(table + config + ids)
    with pytest.raises(DataError, match="MDS"):
        open_tokens(tmp_path / "x.bin", dtype="uint16")


def with_origin(path, tokenizer, tokens=None):
    info = TokenInfo(np.dtype("<u2"), 50257, 50256, tokenizer)
    data = origin_bytes(info, tokens or len(flat(DOCS)), info.dtype)
    path.with_name(path.name + ".tokenizer").write_bytes(data)
    return path


@pytest.mark.parametrize("write", [write_raw, write_megatron])
def test_a_file_that_names_its_tokenizer_is_not_mixed_with_another(tmp_path, write):
    plain = open_tokens(write(tmp_path / "a", DOCS)).identity()
    a, b = (with_origin(write(tmp_path / name, DOCS), name) for name in "ab")
    tokens = open_tokens(a)
    assert (tokens.info.tokenizer, tokens.eos_id, tokens.identity()) == ("a", 50256, plain)
    for data in tmp_path, [a, b], tmp_path / "*", {"a": a, "b": b}:
        with pytest.raises(UsageError, match="different tokenizers"):
            TokenStream(data, 8, 1)


def test_a_tokenizer_file_that_was_left_beside_other_tokens_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"x\.bin\.tokenizer describes 7 "):
        open_tokens(with_origin(write_raw(tmp_path / "x", DOCS), "a", tokens=7))


def test_ranks_that_share_a_cache_look_each_remote_file_up_once(tmp_path, hub):
    for number in range(100):
        write_llmc(tmp_path / "site" / f"web_train_{number:06}", DOCS)
    hub.add("o/n", tmp_path / "site")
    counts = []
    for _ in range(2):
        hub.requests.clear()
        open_tokens("hf://datasets/o/n", cache_dir=tmp_path / "cache").identity()
        counts.append(hub.count("resolve"))
    assert counts[0] >= 100
    assert counts[1] < 20
