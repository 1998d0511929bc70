import multiprocessing
import pickle
import random
import subprocess
import sys
import textwrap

import numpy as np
import pyarrow as pa
import pytest

from tests.support import tokenizers as made
from tests.support.tokenizers import EOS, added, assemble, assert_exact, published, rows_of
from tokenmill import DataError, UsageError
from tokenmill.ragged import Ragged
from tokenmill.tokenizer import Encoder, fast

pytest.importorskip("gigatoken")

HELLO = [15496, 995]
SPELLED = [27, 91, 437, 1659, 5239, 91, 29]


@pytest.fixture(scope="module")
def gpt2():
    return Encoder(published("gpt2"))


def run(code):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_each_document_ends_with_one_eos_and_starts_with_bos_if_asked(gpt2):
    texts = pa.array(["Hello world", "", "Hello world"])
    assert rows_of(gpt2.tokenise(texts)) == [[*HELLO, 50256], [50256], [*HELLO, 50256]]
    encoded = Encoder(published("roberta"), bos=True, dtype="uint32").tokenise(texts)
    assert rows_of(encoded) == [[0, 31414, 232, 2], [0, 2], [0, 31414, 232, 2]]
    assert (encoded.values.dtype, encoded.lengths.dtype) == (np.uint32, np.int64)


def test_only_allowed_special_tokens_become_ids_and_the_others_are_counted():
    specials = [added("<a>", special=True), added("[x]", special=True)]
    spec = assemble(made.bpe(made.ALPHABET), made.byte_level(), None, specials)
    encoder = pickle.loads(pickle.dumps(Encoder(spec, eos=False, allow_special=["<a>"])))
    texts = Ragged.from_arrow(pa.array(["<a>", "[x]", f"[x] {EOS}", "plain", "<", "a>"]))
    assert encoder.tokenise(texts).lengths.tolist() == [1, 3, 17, 5, 1, 2]
    assert encoder.spells_special(texts).tolist() == [False, True, True, False, False, False]
    assert Encoder(spec).spells_special(texts).sum() == 3
    with pytest.raises(UsageError, match=r"not a special token.*It has '<a>'"):
        Encoder(spec, allow_special=["<A>"])


def test_bos_is_refused_when_the_tokenizer_has_none():
    with pytest.raises(UsageError, match="--bos"):
        Encoder(published("t5"), bos=True)


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_slices_chunks_and_empty_arrays_are_read_as_they_stand(gpt2, kind):
    texts = pa.array(["skipped", "Hello world", "skipped"], kind)
    assert rows_of(gpt2.tokenise(texts[1:2])) == [[*HELLO, 50256]]
    assert rows_of(gpt2.tokenise(pa.chunked_array([texts[1:2]] * 2))) == [[*HELLO, 50256]] * 2
    assert rows_of(gpt2.tokenise(texts[:0])) == []
    assert rows_of(gpt2.tokenise(pa.array([""], kind))) == [[50256]]


def test_what_is_not_valid_text_is_refused(gpt2):
    for texts in (pa.array(["a", None]), pa.array([1])):
        with pytest.raises(UsageError, match="Only strings"):
            gpt2.tokenise(texts)
    with pytest.raises(DataError, match="not valid text"):
        gpt2.tokenise(pa.array([b"caf\xe9"]).view(pa.string()))


def test_the_dtype_is_the_narrowest_that_holds_the_added_tokens_too():
    words = [*made.ALPHABET, *(f"w{i}" for i in range(65535 - 256))]
    fits = assemble(made.bpe(words), made.byte_level())
    assert (fits.vocab_size, Encoder(fits).dtype) == (65536, np.uint16)
    assert rows_of(Encoder(fits).tokenise(pa.array(["!"]))) == [[0, 65535]]
    over = assemble(made.bpe(words), made.byte_level(), None, [added("<a>")])
    assert rows_of(Encoder(over).tokenise(pa.array(["<a>"]))) == [[65536, 65535]]
    with pytest.raises(UsageError, match="65,536, which do not fit in uint16"):
        Encoder(over, dtype="uint16")
    for dtype in ("int64", "float16", "wide"):
        with pytest.raises(UsageError, match="uint16 or uint32"):
            Encoder(fits, dtype=dtype)


def test_a_spelled_out_special_token_is_text_on_both_engines_and_after_pickling(gpt2):
    encoder = pickle.loads(pickle.dumps(gpt2))
    encoded = encoder.tokenise(pa.array([EOS, EOS + "\n\u088f"]))
    assert encoder.slow == 1
    assert [row[:7] for row in rows_of(encoded)] == [SPELLED, SPELLED]


def test_parse_special_gives_the_id_on_the_fast_engine_and_after_pickling():
    encoder = pickle.loads(pickle.dumps(Encoder(published("gpt2"), parse_special=True)))
    encoded = encoder.tokenise(pa.array([f"Hello world{EOS}"]))
    assert (rows_of(encoded), encoder.slow) == ([[*HELLO, 50256, 50256]], 0)


def test_only_the_documents_with_recent_characters_go_to_tokenizers(gpt2):
    texts = ["a\u088f1 \u088f's", "日本語 é 😀", "\u1acf's", "plain", "a\U0003338d's", "é"]
    assert assert_exact(gpt2, texts) == 3


def test_one_recent_character_sends_only_a_piece_of_a_book_to_tokenizers(gpt2, monkeypatch):
    sizes, encode = [], gpt2._reference.encode
    monkeypatch.setattr(
        gpt2._reference, "encode", lambda t: sizes.append(t.values.size) or encode(t)
    )
    assert assert_exact(gpt2, ["many words " * 9000 + "\u088f's" + " and more" * 9000]) == 1
    assert 0 < sum(sizes) < 5000


def test_without_gigatoken_the_ids_are_the_same(monkeypatch):
    monkeypatch.setitem(sys.modules, "gigatoken", None)
    encoder = Encoder(published("gpt2"))
    assert (encoder.engine, encoder.reason) == ("tokenizers", "gigatoken is not installed")
    assert rows_of(encoder.tokenise(pa.array(["Hello world", EOS]))) == [
        [*HELLO, 50256],
        [*SPELLED, 50256],
    ]


def test_the_cross_check_catches_a_wrong_engine_and_reads_at_most_a_megabyte(monkeypatch):
    encoder = Encoder(assemble(made.greedy_bytes(), made.byte_level()))
    texts = pa.array(["日本語 and words " * 2000] * 40)
    sizes, right = [], encoder._fast.encode
    with monkeypatch.context() as patch:
        patch.setattr(encoder._fast, "encode", lambda t: (Ragged(t.values, t.offsets), []))
        with pytest.raises(DataError, match="different ids"):
            encoder.cross_check(texts)
    monkeypatch.setattr(encoder._fast, "encode", lambda t: sizes.append(t.values.size) or right(t))
    for _ in range(20):
        encoder.cross_check(texts)
    assert 500_000 < sum(sizes) < 1_000_000


def test_a_character_with_no_id_at_all_is_a_clear_error():
    model = {"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "absent"}
    with pytest.raises(DataError, match="could not tokenise a document"):
        Encoder(assemble(model, {"type": "Whitespace"})).tokenise(pa.array(["a b"]))


def megabytes_of_text():
    rng = random.Random(0)
    return pa.array([" ".join(rng.choices(["some", "words", "12", "\n"], k=900))] * 1500)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("threads", [None, 1, 2])
def test_an_encoder_that_has_used_its_threads_works_after_a_fork(threads, monkeypatch):
    monkeypatch.setenv("RAYON_NUM_THREADS", "2")  # restored afterwards, whatever the encoder sets
    encoder = Encoder(assemble(made.greedy_bytes(), made.byte_level()), threads=threads)
    texts = megabytes_of_text()
    ids = encoder.tokenise(texts).values

    def child():
        sys.exit(0 if np.array_equal(encoder.tokenise(texts).values, ids) else 1)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_the_engine_is_renewed_when_memory_has_grown_and_not_before(monkeypatch):
    encoder = Encoder(assemble(made.greedy_bytes(), made.byte_level()))
    monkeypatch.setattr(fast, "MIN_BYTES_BETWEEN_RENEWALS", 100)
    first = encoder._fast._engine._tokenizer
    for _ in range(3):
        assert_exact(encoder, made.soup(0, 20))
    assert encoder._fast._engine._tokenizer is first
    monkeypatch.setattr(encoder._fast._engine, "_ceiling", 0)
    assert_exact(encoder, made.soup(0, 20))
    assert encoder._fast._engine._tokenizer is not first


@pytest.mark.parametrize(("batches", "is_renewed"), [(1, True), (20, False)])
def test_memory_that_grows_fast_renews_the_engine_before_the_limit(
    monkeypatch, batches, is_renewed
):
    texts = made.soup(0, 20)
    monkeypatch.setattr(fast, "MIN_BYTES_BETWEEN_RENEWALS", len("".join(texts).encode()))
    monkeypatch.setattr(fast, "_resident_bytes", lambda: 0)
    encoder = Encoder(assemble(made.greedy_bytes(), made.byte_level()))
    first = encoder._fast._engine._tokenizer
    for _ in range(batches):
        encoder.tokenise(pa.array(texts))
    monkeypatch.setattr(fast, "_resident_bytes", lambda: fast.GROWTH_LIMIT * 3 // 4)
    assert_exact(encoder, texts)
    assert (encoder._fast._engine._tokenizer is not first) == is_renewed


def test_a_process_forked_during_a_batch_does_not_wait_for_that_batch(monkeypatch):
    encoder = Encoder(assemble(made.greedy_bytes(), made.byte_level()))
    engine = encoder._fast._engine

    def child():
        first = engine._tokenizer
        with engine._lent(0):
            assert engine._tokenizer is not first

    with engine._lent(0):
        monkeypatch.setattr(engine, "_is_full", lambda: True)
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
    process.join(20)
    assert process.exitcode == 0


PEAK = """
    import resource, sys, numpy as np, pyarrow as pa
    from tokenmill.tokenizer import Encoder, load_tokenizer
    def peak():
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if "VmHWM" in line) // 1000
    def strings(data, count):
        ends = pa.py_buffer(np.linspace(0, len(data), count + 1).astype(np.int64))
        return pa.Array.from_buffers(pa.large_string(), count, [None, ends, pa.py_buffer(data)])
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@linux
@pytest.mark.full
def test_memory_is_flat_on_text_that_never_repeats():
    code = """
    encoder, rng = Encoder(load_tokenizer("openai-community/gpt2")), np.random.default_rng(0)
    for _ in range(64):
        data = rng.integers(97, 123, 8 << 20, np.uint8)
        data[::8] = 32
        encoder.tokenise(strings(data, 2000))
    print(peak())
    """
    assert int(run(PEAK + code)) < 850


@linux
@pytest.mark.parametrize(
    "megabytes, setup",
    [
        (40, "pass"),
        pytest.param(200, "pass", marks=pytest.mark.full),
        pytest.param(200, "sys.modules['gigatoken'] = None", marks=pytest.mark.full),
    ],
)
def test_a_huge_document_needs_little_more_memory_than_itself(megabytes, setup):
    code = f"""
    {setup}
    encoder = Encoder(load_tokenizer("openai-community/gpt2"))
    before, count = peak(), {megabytes} * 1_000_000 // 12
    ids = encoder.tokenise(strings(b" Hello world" * count, 1)).values
    print(peak() - before)
    assert len(ids) == 2 * count + 1 and (ids[:-1].reshape(-1, 2) == [18435, 995]).all()
    """
    assert int(run(PEAK + code)) < 2 * megabytes + 200
