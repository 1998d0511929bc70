import hashlib
import pickle
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest

from tests.support.array_tokens import ArrayTokens
from tests.support.streams import EOS, counting, documents, firsts, plain, three_sources, unspread
from tokenmill import TokenStream, UsageError


def fingerprint(stream, steps=(0, 1, 50, 10**9)):
    batches = (stream[step] for step in steps)
    arrays = (array for batch in batches for name, array in batch.items() if name != "max_seqlen")
    data = b"".join(array.astype("<i8").tobytes() for array in arrays)
    return hashlib.sha256(data).hexdigest()[:16]


def test_the_order_of_a_stream_is_pinned():
    alone = firsts(TokenStream(counting(81), 8, 5), range(3))
    assert alone == [0, 32, 56, 24, 16, 64, 8, 40, 72, 48, 0, 56, 72, 8, 32]
    mixed = unspread(three_sources(), 4, 3, seed=7, weights={"a": 0.5, "b": 0.3, "c": 0.2})
    assert firsts(mixed, [0, 1]) == [768, 1000104, 424, 2000120, 268, 1000328]
    assert firsts(mixed, [10**9]) == [700, 1000324, 384]
    assert fingerprint(unspread(three_sources(), 4, 8, shuffle="offsets")) == "80cf549f5f95f2da"
    weights = {0: None, 20: {"a": 1, "c": 1}}
    assert (
        fingerprint(unspread(three_sources(), 4, {0: 2, 9: 8}, weights=weights))
        == "66ada96a9b7edb56"
    )


def test_the_rows_of_each_packing_are_pinned():
    data = documents(np.arange(5000) ** 2 % 97)
    assert fingerprint(TokenStream(data, 32, 8, packing="windows")) == "0bc30db4c1728918"
    assert fingerprint(TokenStream(data, 32, 8, packing="documents")) == "d3e6953730327dcc"
    assert fingerprint(TokenStream(data, 32, 8, packing="best-fit")) == "483e60ddb927c57d"
    assert (
        fingerprint(TokenStream(data, 2048, 2, packing="best-fit", boundaries=True))
        == "e74811fffbe84f47"
    )
    crumbs = documents(np.arange(70_000) % 3 + 1)
    assert fingerprint(TokenStream(crumbs, 2048, 8, packing="best-fit")) == "a561de99f2e7f41e"
    large = TokenStream(documents([301] * 4096), 1024, 2, packing="best-fit", shuffle="blocks")
    assert large.state_dict()["sources"][0]["cuts"][0][1]["block_rows"] == 5464


def test_a_batch_is_contiguous_int64_with_targets_one_token_ahead():
    batch = TokenStream(counting(25), 4, 3, shuffle=False)[1]
    assert plain(batch) == {
        "input_ids": [[12, 13, 14, 15], [16, 17, 18, 19], [20, 21, 22, 23]],
        "targets": [[13, 14, 15, 16], [17, 18, 19, 20], [21, 22, 23, 24]],
        "source": [0, 0, 0],
    }
    assert all(array.dtype == np.int64 and array.flags.c_contiguous for array in batch.values())
    assert not np.shares_memory(batch["input_ids"], batch["targets"])


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_each_window_comes_once_a_pass_in_a_new_order(shuffle):
    stream = TokenStream(counting(4003), 4, 50, shuffle=shuffle)
    one, two = firsts(stream, range(20)), firsts(stream, range(20, 40))
    assert sorted(one) == sorted(two) == list(range(0, 4000, 4))
    assert one != two != sorted(two)
    assert firsts(TokenStream(counting(4003), 4, 50, seed=1, shuffle=shuffle), range(20)) != one


def test_offsets_start_anywhere_that_a_row_fits():
    stream = TokenStream(counting(104), 4, 25, shuffle="offsets")
    assert sorted(firsts(stream, range(4))) == list(range(100))
    assert (stream[0]["targets"] == stream[0]["input_ids"] + 1).all()
    assert len(TokenStream(counting(104), 4, 5, shuffle="offsets", epochs=1)) == 5


def test_the_first_step_already_draws_from_the_whole_dataset():
    tenths = np.array(firsts(TokenStream(counting(10**6), 10, 200), [0])) // 10**5
    assert np.bincount(tenths, minlength=10).min() >= 8


@pytest.mark.parametrize("shuffle", [True, False, "blocks", "offsets"])
def test_row_n_depends_on_neither_batch_size_nor_rank(shuffle):
    def stream(size, rank=0, world_size=1):
        return unspread(three_sources(), 4, size, 3, rank, world_size, shuffle=shuffle)

    rows = firsts(stream(12), range(400))
    assert firsts(stream(5), range(960)) == rows
    ranks = [stream(12, rank, 3) for rank in range(3)]
    assert [row for step in range(400) for one in ranks for row in firsts(one, [step])] == rows


def test_iterating_advances_and_indexing_does_not():
    stream = TokenStream(counting(1000), 4, 2)
    assert plain(next(iter(stream))) == plain(stream[0])
    assert plain(next(iter(stream))) == plain(stream[1])
    assert stream.step == 2
    stream.seek(10**9)
    assert plain(next(stream)) == plain(stream[10**9])


@pytest.mark.parametrize(("epochs", "steps"), [(1, 35), (2.5, 87), (0.1, 3)])
def test_epochs_give_whole_steps_on_every_rank(epochs, steps):
    for rank in range(2):
        stream = TokenStream(three_sources(), 4, 10, 0, rank, 2, epochs=epochs)
        assert len(stream) == len(list(stream)) == steps
        with pytest.raises(IndexError, match="Raise epochs"):
            stream[steps]


@pytest.mark.parametrize("first_loop", [list, lambda s: list(zip(range(len(s)), s, strict=False))])
def test_a_second_loop_over_a_finished_stream_is_refused_until_it_seeks(first_loop):
    stream = TokenStream(counting(81), 4, 5, epochs=1)
    assert len(first_loop(stream)) == 4
    with pytest.raises(UsageError, match=r"epochs.*seek\(0\)"):
        iter(stream)
    stream.load_state_dict(stream.state_dict())
    assert list(stream) == []  # a finished run that is started again has nothing left to do
    with pytest.raises(UsageError, match="epochs"):
        iter(stream)
    stream.seek(0)
    assert len(list(stream)) == 4


def test_one_iterator_can_be_taken_in_slices_to_its_end():
    batches = iter(TokenStream(counting(81), 4, 5, epochs=1))
    assert [len(list(islice(batches, 3))) for _ in range(3)] == [3, 1, 0]


def test_batch_tokens_is_read_as_a_context_is():
    assert TokenStream(counting(10**5), "2k", batch_tokens="16k").batch_sizes == {0: 8}


def test_without_epochs_it_has_no_end():
    stream = TokenStream(counting(9), 4, 2)
    assert stream and stream.steps is None
    assert sorted(firsts(stream, [10**15])) == [0, 4]
    with pytest.raises(TypeError, match="for ever"):
        len(stream)


def test_by_default_an_epoch_is_every_row_of_every_source_once():
    rows = firsts(TokenStream(three_sources(), 4, 9), range(39))
    assert len(set(rows)) == len(rows) == 200 + 100 + 51


def test_shares_are_of_tokens_whatever_the_documents_are():
    data = {"long": documents([5000] * 4), "short": documents([3] * 3000, 10**6)}
    stream = TokenStream(data, 10, 100, weights={"long": 0.3, "short": 0.7})
    batches = [stream[step] for step in range(50)]
    short = np.concatenate([batch["input_ids"][:, 0] >= 10**6 for batch in batches])
    assert (short == np.concatenate([batch["source"] for batch in batches])).all()
    assert abs(short.cumsum() - 0.7 * np.arange(1, 5001)).max() < 2


def test_a_source_keeps_its_own_order_in_any_mix():
    alone = firsts(TokenStream(three_sources(), 4, 10, source="b"), range(30))
    mixed = firsts(unspread(three_sources(), 4, 10, weights={"b": 1, "c": 1}), range(60))
    assert [row for row in mixed if row // 10**6 == 1] == alone
    assert all(row >= 10**6 for row in mixed)


def test_the_order_of_a_dict_does_not_matter():
    backwards = dict(reversed(three_sources().items()))
    one, other = TokenStream(three_sources(), 4, 30), TokenStream(backwards, 4, 30)
    assert one.sources == other.sources == ["a", "b", "c"]
    assert plain(one[5]) == plain(other[5])


def test_a_ramp_skips_and_repeats_no_row():
    ramp = unspread(three_sources(), 4, {0: 2, 5: 4, 8: 16}, epochs=1)
    assert [len(batch["source"]) for batch in ramp] == [2] * 5 + [4] * 3 + [16] * 20
    assert firsts(ramp, range(28)) == firsts(TokenStream(three_sources(), 4, 1), range(342))
    assert [ramp.tokens_before(step) for step in (0, 5, 9)] == [0, 40, 152]
    assert ramp.batch_size_at(7) == 4


def test_annealing_changes_the_shares_and_carries_each_cursor_on():
    weights = {0: {"a": 3, "b": 1}, 10: {"a": 1, "b": 2, "c": 1}}
    stream = unspread(three_sources(), 4, 8, weights=weights)
    rows = np.array(firsts(stream, range(30)))
    assert np.bincount(rows[:80] // 10**6).tolist() == [60, 20]
    assert np.bincount(rows[80:] // 10**6).tolist() == [40, 80, 40]
    alone = firsts(TokenStream(three_sources(), 4, 100, source="b"), [0])
    assert rows[rows // 10**6 == 1].tolist() == alone
    assert stream.passes(30) == {"a": 0.5, "b": 1.0, "c": 40 / 51}


def test_a_phase_that_changes_no_share_changes_no_row():
    same = {0: {"a": 2, "b": 5}, 3: {"a": 0.2, "b": 0.5, "c": 0}}
    assert firsts(TokenStream(three_sources(), 4, 3, weights=same), range(9)) == firsts(
        TokenStream(three_sources(), 4, 3, weights=same[0]), range(9)
    )


def test_the_first_wrap_of_a_source_is_logged_once(caplog):
    stream = TokenStream(three_sources(), 4, 2, weights={"a": 1, "c": 1})
    firsts(stream, range(51))
    assert not caplog.records
    firsts(stream, range(51, 150))
    (message,) = caplog.messages
    assert "step 51" in message and "'c'" in message


def test_a_2d_array_gives_windows_behind_an_eos():
    data = ArrayTokens(np.arange(1, 31).reshape(3, 10), eos_id=EOS)
    batch = TokenStream(data, 4, 3, shuffle=False)[0]
    assert batch["targets"].tolist() == [[1, 2, 3, 4], [5, 6, 7, 8], [11, 12, 13, 14]]
    assert batch["input_ids"].tolist() == [[EOS, 1, 2, 3], [EOS, 5, 6, 7], [EOS, 11, 12, 13]]


def test_locate_names_the_tokens_of_this_ranks_rows():
    stream = TokenStream(documents([7] * 30), 10, 4, rank=1, world_size=2)
    batch = stream[6]
    for place, inputs in zip(stream.locate(6), batch["input_ids"].tolist(), strict=True):
        read = [token for span in place.spans for token in range(span.start, span.stop)]
        assert read[:-1] == inputs and (place.source, place.passes) == ("default", 1)
        assert all(s.start // 7 == s.document == (s.stop - 1) // 7 for s in place.spans)


def test_a_pickled_stream_goes_on_from_the_same_place():
    stream = TokenStream(documents([5, 9, 2] * 20), 8, 4, packing="best-fit")
    next(stream)
    assert plain(next(pickle.loads(pickle.dumps(stream)))) == plain(stream[1])


def test_a_context_of_1k_is_1024_as_in_the_loaders():
    assert TokenStream(counting(3000), "1k", 2)[0]["targets"].shape == (2, 1024)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 352}, "too short for one batch: it makes 351 rows"),
        ({"batch_size": {0: 2, 9: 400}}, "too short for one batch"),
        ({"epochs": 0.001}, "too short for one batch"),
        ({"context_size": 900}, "too short"),
        ({"context_size": 300, "batch_size": 1, "weights": {"a": 1, "c": 1}}, "'c' is too short"),
        ({"rank": 0, "world_size": 3}, "3 ranks cannot divide"),
        ({"batch_size": {0: 8, 5: 9}, "rank": 0, "world_size": 2}, "2 ranks cannot divide"),
        ({"weights": {"a": 1, "d": 1}}, "no source 'd'. The sources are: a, b, c"),
        ({"weights": {0: {"a": 1}, 99: {"d": 1}}}, "no source 'd'"),
        ({"source": "d"}, "no source 'd'"),
        ({"weights": {"a": 1, "b": -1}}, "weight of 'b'"),
        ({"weights": {"a": 0}}, "Every weight is 0"),
        ({"weights": [1, 2, 3]}, "dict of source names"),
        ({"weights": {5: {"a": 1}}}, "begin at step 0"),
        ({"batch_size": {}}, "begin at step 0"),
        ({"batch_size": 0}, "batch_size"),
        ({"context_size": 0}, "context_size"),
        ({"epochs": 0}, "epochs"),
        ({"epochs": float("nan")}, "epochs"),
        ({"seed": 1.5}, "seed"),
        ({"shuffle": "block"}, '"blocks"'),
        ({"packing": "bestfit"}, "best-fit"),
        ({"packing": "documents", "shuffle": "offsets"}, "offsets"),
        ({"packing": "documents"}, "eos_id"),
        ({"packing": "windows"}, "eos_id"),
        ({"boundaries": True}, "eos_id"),
        ({"split": "test"}, "no split 'test'"),
    ],
)
def test_a_mistake_is_an_error_when_the_stream_is_made(options, message):
    with pytest.raises(UsageError, match=message):
        TokenStream(three_sources(), **{"context_size": 4, "batch_size": 8, **options})


def test_leaving_out_the_rank_under_a_launcher_is_an_error(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UsageError, match="same batch"):
        TokenStream(counting(100), 4, 2)


def test_a_trillion_tokens_are_read_at_the_right_offsets(tmp_path):
    with open(tmp_path / "huge.bin", "wb") as file:
        file.truncate(2 * 10**12)
    stream = TokenStream(tmp_path / "huge.bin", 16, 4, dtype="uint16")
    starts = [place.spans[0].start for place in stream.locate(10**9)]
    assert min(starts) > 2**32
    with open(tmp_path / "huge.bin", "r+b") as file:
        for row, start in enumerate(starts):
            file.seek(2 * start)
            file.write(np.full(17, row + 1, "<u2").tobytes())
    stream = TokenStream(tmp_path / "huge.bin", 16, 4, dtype="uint16")
    assert stream[10**9]["targets"].tolist() == [[row] * 16 for row in (1, 2, 3, 4)]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on open files")
def test_5000_shards_are_read_with_256_descriptors_and_only_numpy(tmp_path):
    for number in range(5000):
        np.arange(number * 10, number * 10 + 10, dtype="<u2").tofile(tmp_path / f"{number}.bin")
    script = """
import resource, sys, tokenmill
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
stream = tokenmill.TokenStream(sys.argv[1], 7, 1, epochs=1, dtype="uint16")
assert sorted(t for batch in stream for t in batch["targets"][0].tolist()) == [*range(1, 49_995)]
assert not {"torch", "pyarrow", "tokenizers", "datasets", "fsspec", "zarr"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
