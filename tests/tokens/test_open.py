import functools
import http.server
import pickle
import threading

import numpy as np
import pytest

import tokenmill
from tests.support.array_tokens import ArrayTokens
from tests.support.longcrawl import random_rows, write_array
from tests.support.token_files import (
    INDEXED,
    WRITERS,
    all_documents,
    documents,
    flat,
    write_llmc,
    write_megatron,
    write_raw,
)
from tokenmill import DataError, NotFoundError, TokenStream, UsageError, open_tokens
from tokenmill.splits import Naming, token_file_splits
from tokenmill.tokens.open import open_corpus

SHARDS = [documents(6, seed) for seed in range(12)]
A, B, C = SHARDS[:3]


def ids(path, *arguments, **options):
    return open_tokens(path, *arguments, **options)[:].tolist()


def write_set(folder, name):
    paths = [WRITERS[name](folder / f"web_train_{n}", docs) for n, docs in enumerate(SHARDS)]
    WRITERS[name](folder / "web_val_0", C)
    return paths


@pytest.mark.parametrize("name", WRITERS)
def test_a_folder_glob_prefix_or_list_gives_shards_in_numeric_order(tmp_path, name):
    folder = tmp_path / "my [data] é"
    paths = write_set(folder, name)
    for junk in ("README.md", "._web_train_0.bin", ".cache/web_train_0.bin"):
        (folder / junk).parent.mkdir(exist_ok=True)
        (folder / junk).write_bytes(b"junk")
    for path in (folder, f"{folder}/", folder / "*", folder / "web", folder / "web_train_", paths):
        tokens = open_tokens(path)
        assert tokens[:].tolist() == flat(flat(SHARDS)), path
        assert name not in INDEXED or all_documents(tokens) == flat(SHARDS)
    assert ids(folder, "val") == ids(folder / "*", "validation") == flat(C)
    assert ids(paths[::-1]) == flat(flat(SHARDS[::-1]))


@pytest.mark.parametrize("name", WRITERS)
def test_remote_files_give_the_tokens_and_identity_of_local_ones(tmp_path, hub, name):
    folder = tmp_path / "data"
    first = write_set(folder, name)[0]
    hub.add("org/tokens", folder)
    repo, site = "hf://datasets/org/tokens", hub.serve(folder)
    pairs = [(repo, folder), (f"{repo}/*_train_*", folder), (f"{site}/{first.name}", first)]
    for url, path in pairs:
        remote, local = open_tokens(url, cache_dir=tmp_path / "cache"), open_tokens(path)
        assert remote.info.remote
        assert remote[:].tolist() == local[:].tolist()
        assert (remote.identity(), remote.num_documents) == (local.identity(), local.num_documents)


def test_a_web_folder_opens_whether_or_not_the_server_lists_it(tmp_path, hub):
    write_set(tmp_path / "shards", "megatron")
    write_raw(tmp_path / "gpt" / "train", A)
    cache = tmp_path / "cache"
    assert ids(hub.serve(tmp_path / "gpt"), cache_dir=cache) == flat(A)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            tokens = open_tokens(f"http://127.0.0.1:{server.server_port}/shards", cache_dir=cache)
            assert all_documents(tokens) == flat(SHARDS)
        finally:
            server.shutdown()


def test_a_signed_url_is_read_alone_and_its_signature_is_never_shown(tmp_path, hub):
    write_raw(tmp_path / "site" / "x", A)
    (tmp_path / "site" / "cut.bin").write_bytes(write_llmc(tmp_path / "y", A).read_bytes()[:-2])
    site = hub.serve(tmp_path / "site")
    assert ids(f"{site}/x.bin?signature=secret", cache_dir=tmp_path / "cache") == flat(A)
    with pytest.raises(DataError, match=r"cut\.bin is") as caught:
        open_tokens(f"{site}/cut.bin?signature=secret")
    assert "secret" not in str(caught.value)
    assert {request.path.rpartition("/")[2] for request in hub.requests} == {"x.bin", "cut.bin"}


def test_a_megatron_pair_answers_to_each_of_its_names(tmp_path):
    write_megatron(tmp_path / "web_text_document", A)
    write_megatron(tmp_path / "web_edu_text_document", B)
    stem = tmp_path / "web_text_document"
    both = [f"{stem}.bin", f"{stem}.idx"]
    for path in (stem, *both, both, tmp_path / "web"):
        assert all_documents(open_tokens(path)) == A


def test_the_files_that_a_shell_expands_a_star_to_open_as_the_folder_does(tmp_path):
    WRITERS["dolma"](tmp_path / "a", A)
    WRITERS["dolma"](tmp_path / "b", B)
    assert all_documents(open_tokens(sorted(tmp_path.iterdir()))) == A + B


def test_a_list_may_mix_formats_and_kinds(tmp_path):
    rows = random_rows(3, 8)
    paths = [write_raw(tmp_path / "a", A), write_llmc(tmp_path / "b", B, "<u4")]
    assert ids(paths) == flat(A + B)
    paths.append(write_array(tmp_path / "c.zarr", rows, (2, 4)))
    assert ids(paths) == flat(A + B + rows.tolist())


@pytest.mark.parametrize(
    "expected",
    [
        {"train.bin": "train", "val.bin": "validation", "test.bin": "test"},
        {"train_mix_val_000000.bin": "validation", "valkyrie_train_000001.bin": "train"},
        {"validation/train_like.bin": "validation", "Train/0.bin": "train"},
        {"interval.bin": None, "pretrain.bin": None, "test.bin": "test", "dev_docs.bin": None},
    ],
)
def test_a_split_is_a_whole_word_of_a_name(expected):
    assert token_file_splits(list(expected)) == list(expected.values())


def test_validation_files_are_for_training_only_when_picked_out(tmp_path):
    path = write_raw(tmp_path / "val", A)
    assert ids(path) == ids(path, "validation") == ids(tmp_path, "validation") == flat(A)
    with pytest.raises(UsageError, match=r"no split 'train'\. It has: validation"):
        open_tokens(tmp_path)
    with pytest.raises(UsageError, match="no split 'validation'"):
        open_tokens(write_raw(tmp_path / "train", B), "validation")


def test_a_file_of_no_split_is_trained_on_in_a_folder_as_in_a_glob(tmp_path):
    write_raw(tmp_path / "train", A)
    write_raw(tmp_path / "extra", B)
    assert ids(tmp_path) == ids(tmp_path / "*.bin") == flat(B + A)
    as_stored = open_corpus(tmp_path, naming=Naming.AS_IN_0_2)  # for 0.2's views and states
    assert [tokens[:].tolist() for tokens in as_stored.all_tokens()] == [flat(A)]


def test_a_gap_in_the_numbers_is_refused_unless_it_is_meant(tmp_path):
    files = [write_llmc(tmp_path / f"web_train_{number:06}", A) for number in (1, 2, 4)]
    for path in tmp_path, tmp_path / "web", tmp_path / "web_train_*.bin":
        with pytest.raises(DataError, match=r"web_train_000003\.bin is missing.*--partial"):
            open_tokens(path)
        assert len(open_tokens(path, partial=True)) == 3 * len(flat(A))
    for path in files, tmp_path / "*[124].bin":
        assert len(open_tokens(path)) == 3 * len(flat(A))


def test_files_that_state_their_total_must_all_be_there(tmp_path):
    for number in range(2):
        write_megatron(tmp_path / f"web-{number:05}-of-00003", A)
    with pytest.raises(DataError, match=r"web-00002-of-00003\.bin is missing"):
        open_tokens(tmp_path)
    assert ids(tmp_path / "web-00001-of-00003") == flat(A)


def test_a_view_of_files_with_a_gap_opens_without_being_told_again(tmp_path):
    files = [write_megatron(tmp_path / "in" / f"{number:03}", A) for number in range(3)]
    tokenmill.select(tmp_path / "in", tmp_path / "whole", where="tokens > 0")
    files[1].rename(tmp_path / "in" / "007.bin")
    files[1].with_suffix(".idx").rename(tmp_path / "in" / "007.idx")
    assert ids(tmp_path / "whole") == flat(A) * 3


@pytest.mark.parametrize(
    ("lost", "message"), [("1.idx", "mixes formats"), ("1.bin", r"1\.bin, which is missing")]
)
def test_a_folder_that_lost_half_of_a_pair_is_refused(tmp_path, lost, message):
    write_megatron(tmp_path / "0", A)
    write_megatron(tmp_path / "1", B)
    (tmp_path / lost).unlink()
    with pytest.raises(DataError, match=message):
        open_tokens(tmp_path)


def test_an_empty_file_is_refused_alone_and_among_shards(tmp_path):
    write_raw(tmp_path / "0", A)
    for path in (write_raw(tmp_path / "1", []), tmp_path):
        with pytest.raises(DataError, match=r"1\.bin is empty"):
            open_tokens(path)


@pytest.mark.parametrize("name", ["", "out", "out/train.bin", "out/*.bin", "out/train"])
def test_unfinished_output_is_refused_by_any_name(tmp_path, name):
    write_raw(tmp_path / "out" / "train", A)
    (tmp_path / "out" / "INCOMPLETE").touch()
    with pytest.raises(DataError, match="is incomplete"):
        open_tokens(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "message"),
    [("web", "does not exist"), ("*.npy", "matches no file"), ("texts", "tokenmill build")],
)
def test_a_path_with_no_tokens_says_so(tmp_path, name, message):
    write_raw(tmp_path / "web_old", A)
    (tmp_path / "texts").mkdir()
    (tmp_path / "texts" / "a.txt").write_text("words")
    with pytest.raises(NotFoundError, match=message):
        open_tokens(tmp_path / name)


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "float32"},
        {"dtype": "wide"},
        {"eos_id": -1},
        {"eos_id": "2"},
        {"eos_id": 65536},
        {"source": "code"},
        {"cache_limit": "lots"},
    ],
)
def test_a_wrong_argument_is_a_usage_error(tmp_path, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        open_tokens(write_raw(tmp_path / "x", A), **options)


@pytest.mark.parametrize("data", [None, [], np.arange(3), {"a": "b"}])
def test_what_is_neither_path_nor_tokens_is_a_usage_error(data):
    with pytest.raises(UsageError):
        open_tokens(data)


def test_a_stated_eos_fills_a_gap_but_overrules_nothing():
    assert open_tokens(ArrayTokens([1, 2]), eos_id=np.int64(2)).eos_id == 2
    with pytest.raises(UsageError, match="eos_id is 1, not 2"):
        open_corpus(ArrayTokens([1, 2], eos_id=1), eos_id=2)


@pytest.mark.parametrize("name", WRITERS)
def test_eos_id_gives_documents_to_data_that_has_no_index(tmp_path, name):
    path = WRITERS[name](tmp_path / "x", A)
    tokens = pickle.loads(pickle.dumps(open_tokens(path, eos_id=50256)))
    assert all_documents(tokens) == A
    assert tokens.document_at(len(tokens) - 1) == len(A) - 1


def test_nothing_is_scanned_for_eos_id_until_a_document_is_needed(tmp_path, monkeypatch):
    path = write_raw(tmp_path / "x", A)
    monkeypatch.setattr("tokenmill.tokens.compose.scan", None)
    tokens = open_tokens(path, eos_id=50256)
    stream, by_path = TokenStream(tokens, 8, 2), TokenStream(path, 8, 2, eos_id=50256)
    assert (next(stream)["targets"] == next(by_path)["targets"]).all()
    assert stream.state_dict()["sources"] == by_path.state_dict()["sources"]
    with pytest.raises(TypeError, match="not callable"):
        tokens.document(0)
