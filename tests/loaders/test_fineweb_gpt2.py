import pytest

import tokenmill
from tests.support.token_files import EOS, documents, flat, write_llmc

NAME = "loaders/fineweb_gpt2"
VAL, *TRAIN = ([[EOS, *doc[:-1]] for doc in documents(100, seed)] for seed in range(4))
IDS = flat(flat(TRAIN))


@pytest.fixture
def shards(hub, tmp_path):
    write_llmc(tmp_path / "repo" / "fineweb_val_000000", VAL)
    for number, docs in enumerate(TRAIN, 1):
        write_llmc(tmp_path / "repo" / f"fineweb_train_{number:06}", docs)
    hub.add("kjj0/fineweb10B-gpt2", tmp_path / "repo")
    return tmp_path / "repo"


def test_the_name_works_wherever_a_path_to_tokens_does(shards, tmp_path):
    batch = tokenmill.TokenStream(NAME, 64, 2, shuffle=False)[0]
    assert batch["targets"].ravel().tolist() == IDS[1:129]
    assert tokenmill.open_tokens(NAME, "validation")[:].tolist() == flat(VAL)
    assert tokenmill.open_tokens([NAME, shards])[:].tolist() == IDS * 2
    assert tokenmill.verify(NAME)["tokens"] == len(IDS) + len(flat(VAL))
    assert tokenmill.overlap(NAME, tmp_path / "ranges.jsonl").scanned == len(IDS)
    tokenmill.merge(NAME, tmp_path / "merged.bin")
    assert tokenmill.open_tokens(tmp_path / "merged.bin")[:].tolist() == IDS
    tokenmill.export(NAME, "nanogpt", tmp_path / "nano")
    assert tokenmill.open_tokens(tmp_path / "nano")[:].tolist() == IDS


def test_rows_come_from_the_subset_the_revision_or_the_copy_that_is_named(hub, shards, tmp_path):
    hub.add(
        "kjj0/fineweb100B-gpt2", {"fineweb_train_000001.bin": shards / "fineweb_val_000000.bin"}
    )
    old = hub.repos["kjj0/fineweb10B-gpt2"].commits[-1].oid
    hub.add("kjj0/fineweb10B-gpt2", {"fineweb_train_000001.bin": shards / "fineweb_val_000000.bin"})

    def first(split="train", **arguments):
        arguments |= {"split": split, "streaming": True, "cache_dir": tmp_path / "cache"}
        return next(iter(tokenmill.load_dataset(NAME, "512", **arguments)))["tokens"]

    assert first(revision=old) == first(data_dir=shards) == IDS[:512]
    assert first() == first(subset="100B") == first("validation", revision=old) == flat(VAL)[:512]


def test_a_build_copies_windows_or_documents(shards, tmp_path):
    tokenmill.build(NAME, tmp_path / "windows", config="512", tokens=1024, workers=1)
    assert tokenmill.open_tokens(tmp_path / "windows")[:].tolist() == IDS[:1024]
    tokenmill.build(NAME, tmp_path / "whole", config="documents", workers=1)
    # Both splits begin with a lone EOS, so that of train is a copy of a held-out document.
    assert tokenmill.open_tokens(tmp_path / "whole")[:].tolist() == IDS[1:]
    assert tokenmill.open_tokens(tmp_path / "whole", "validation")[:].tolist() == flat(VAL)


def test_a_subset_beside_a_data_dir_is_refused_and_not_ignored(tmp_path):
    with pytest.raises(tokenmill.UsageError, match="Leave subset out"):
        tokenmill.load_dataset(
            "loaders/fineweb_gpt2", subset="100B", data_dir=str(tmp_path), streaming=True
        )
