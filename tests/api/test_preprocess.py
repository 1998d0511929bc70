import functools
import io
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokenmill
from tests.support.exports import byte_tokenizer, tree
from tokenmill import DataError, NotFoundError, TokenmillError, UsageError, preprocess_to_binary
from tokenmill.scripts import preprocess as preset

GPT2 = "openai-community/gpt2"
GOLDEN = "Hello world\n  second  line \n\n<|endoftext|>\n<|endoftext|>\nनमस्ते\n <|endoftext|> \nlast"
TRAIN = [
    15496,
    995,
    1218,
    220,
    1627,
    50256,
    11976,
    101,
    11976,
    106,
    11976,
    116,
    24231,
    235,
    11976,
    97,
]
VAL = [24231, 229, 50256, 12957, 50256]


@pytest.fixture(scope="module", autouse=True)
def each_tokenizer_is_made_once():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(preset, "_load", functools.cache(preset._load))
        patch.setattr(preset, "Encoder", functools.cache(preset.Encoder))
        yield


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return str(byte_tokenizer(tmp_path_factory.mktemp("tokenizer") / "bytes"))


@functools.cache
def auto_tokenizer(name):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name)


def reference(content, name):
    tokenizer, documents = auto_tokenizer(name), [[]]
    for line in map(str.strip, io.TextIOWrapper(io.BytesIO(content), "utf-8-sig")):
        if line == "<|endoftext|>":
            documents.append([])
        elif line:
            documents[-1].append(line)
    texts = [" ".join(lines) for lines in documents if lines]
    encoded = (tokenizer.encode(text, add_special_tokens=False) for text in texts)
    return [i for ids in encoded for i in (*ids, tokenizer.eos_token_id)]


def run(folder, content, name, ratio=0.25, **options):
    (folder / "córpus [1].txt").write_bytes(content)
    paths = tokenmill.preprocess(folder / "córpus [1].txt", folder / "out", name, ratio, **options)
    return [np.fromfile(path, "<u4").tolist() for path in paths]


def test_the_command_gives_the_golden_files(tmp_path, cli):
    (tmp_path / "data/raw").mkdir(parents=True)
    (tmp_path / "data/raw/hindi_corpus.txt").write_bytes(GOLDEN.encode())
    done = cli("preprocess", "--tokenizer", GPT2, "--val_ratio", 0.25, cwd=tmp_path)
    files = tree(tmp_path / "data")
    assert list(files) == ["preprocess_meta.txt", "raw/hindi_corpus.txt", "train.bin", "val.bin"]
    assert files["train.bin"] == np.array(TRAIN, "<u4").tobytes()
    assert files["val.bin"] == np.array(VAL, "<u4").tobytes()
    assert files["preprocess_meta.txt"].decode() == (
        f"tokenizer: {GPT2}\nvocab_size: 50257\ndtype: uint32\ntotal_tokens: 21\n"
        "train_tokens: 16\nval_tokens: 5\nval_ratio: 0.25\nbatch_size: 4096\n"
    )
    assert "nanoGPT reads uint16" in done.stderr
    assert "omits added tokens" not in done.stderr
    assert tokenmill.open_tokens(tmp_path / "data", "validation")[:].tolist() == VAL


@pytest.mark.parametrize(
    "content",
    [
        GOLDEN.encode("utf-8-sig"),
        GOLDEN.encode("utf-16"),
        ("\ufeff" + GOLDEN).encode("utf-16-be"),
        GOLDEN.replace("\n", "\r\n").encode(),
        GOLDEN.replace("\n", "\r").encode(),
        (GOLDEN + "\n\n<|endoftext|>\n").encode(),
    ],
    ids=["bom", "utf-16", "utf-16-be", "crlf", "cr", "final separator"],
)
def test_the_corpus_as_people_save_it_gives_the_same_ids(tmp_path, content):
    assert run(tmp_path, content, GPT2) == [TRAIN, VAL]


pieces = st.sampled_from(
    [
        *"\n\n\r \t\x0b\x0c\x1c\x85\xa0\u2028\u3000\u200b",
        "\r\n",
        "<|endoftext|>",
        "</s>",
        "it's",
        "नम",
    ]
    + ["\n<|endoftext|>\n"] * 3
)
texts = st.lists(pieces | st.text(st.characters(min_codepoint=1, codec="utf-8"), max_size=5))


@pytest.mark.parametrize(
    "name", [GPT2, pytest.param("FacebookAI/xlm-roberta-base", marks=pytest.mark.full)]
)
@settings(max_examples=60)
@given(parts=texts, ratio=st.floats(0, 1))
def test_the_files_equal_a_plain_reference(tmp_path_factory, name, parts, ratio):
    content = "".join(["first", *parts]).encode()
    expected = reference(content, name)
    cut = len(expected) - int(len(expected) * ratio)
    assert run(tmp_path_factory.mktemp("p"), content, name, ratio) == [
        expected[:cut],
        expected[cut:],
    ]


def test_it_follows_auto_tokenizer_where_that_differs_from_the_saved_file(tmp_path, fixtures):
    folder = tmp_path / "llama"
    folder.mkdir()
    (folder / "tokenizer.json").write_bytes((fixtures / "tokenizers/llama.json").read_bytes())
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    content = "Hello </s> world<s>again\n नमस्ते  दुनिया\n<|endoftext|>\n▁x".encode()
    assert run(tmp_path, content, str(folder), 0)[0] == reference(content, str(folder))


def test_a_unigram_tie_is_settled_as_auto_tokenizer_settles_it(tmp_path):
    content = "".join(f"{sign * n} x\n" for sign in "-.*0" for n in range(1, 40)).encode()
    train, val = run(tmp_path, content, "google-t5/t5-small")
    assert train + val == reference(content, "google-t5/t5-small")


def test_documents_that_span_many_batches_are_whole(tmp_path):
    line = "word " * 200_000
    content = "\n".join(["a", "<|endoftext|>", *[line] * 12, "<|endoftext|>", "b"]).encode()
    (tmp_path / "in.txt").write_bytes(content)
    train, _ = preprocess_to_binary(tmp_path / "in.txt", tmp_path, GPT2, 0)
    ids = np.fromfile(train, "<u4")
    assert np.flatnonzero(ids == 50256).tolist() == [1, 2_400_002, 2_400_004]
    assert (ids[3:2_400_002] == ids[3]).all()


def test_the_validation_size_is_truncated_in_floating_point(tmp_path, tiny):
    assert list(map(len, run(tmp_path, b"x" * 99, tiny, 0.29))) == [72, 28]


def test_vocab_size_covers_added_tokens(tmp_path, tiny):
    for name in tiny, f"{tiny}/tokenizer.json":
        assert run(tmp_path, b"text", name)[1] == [256]
        assert "vocab_size: 257\n" in (tmp_path / "out/preprocess_meta.txt").read_text()


@pytest.mark.parametrize("had_output", [False, True])
@pytest.mark.parametrize("name", ["train.bin", "val.bin", "preprocess_meta.txt"])
def test_another_tools_file_is_never_replaced(tmp_path, tiny, name, had_output):
    (out := tmp_path / "out").mkdir()
    if had_output:
        run(tmp_path, b"some text", tiny)
    (out / name).write_bytes(b"\xff" * 400)
    before = tree(out)
    with pytest.raises(UsageError, match=f"holds {name}.*choose another output"):
        run(tmp_path, b"text", tiny)
    assert tree(out) == before


def test_the_old_scripts_output_is_replaced(tmp_path, tiny):
    (out := tmp_path / "out").mkdir()
    (out / "train.bin").write_bytes(bytes(4 * 1200))
    (out / "val.bin").write_bytes(bytes(4 * 12))
    (out / "preprocess_meta.txt").write_text("dtype: uint32\ntrain_tokens: 1,200\nval_tokens: 12\n")
    assert run(tmp_path, b"text", tiny)[1] == [256]


def test_a_legacy_encoding_is_an_error_until_it_is_named(tmp_path, tiny):
    with pytest.raises(DataError, match=r"(?s)line 2.*--encoding"):
        run(tmp_path, "a\ncafé\n".encode("cp1252"), tiny)
    named = run(tmp_path, "a\ncafé\n".encode("cp1252"), tiny, encoding="cp1252")
    assert named == run(tmp_path, "a\ncafé\n".encode(), tiny)


def test_a_tokenizer_without_an_eos_needs_one_named(tmp_path):
    with pytest.raises(TokenmillError, match="--eos"):
        run(tmp_path, b"hello", "google-bert/bert-base-uncased")
    assert run(tmp_path, b"hello", "google-bert/bert-base-uncased", 0, eos="[SEP]")[0] == [
        7592,
        102,
    ]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"input_file": "empty.txt"}, DataError, "holds no text"),
        ({"input_file": "blank.txt"}, DataError, "holds no text"),
        ({"input_file": "absent.txt"}, NotFoundError, "absent.txt"),
        ({"input_file": "out/train.bin"}, UsageError, "is also the input"),
        ({"input_file": "link.txt"}, UsageError, "is also the input"),
        ({"val_ratio": -0.1}, UsageError, "from 0 to 1"),
        ({"val_ratio": 1.5}, UsageError, "from 0 to 1"),
        ({"val_ratio": float("nan")}, UsageError, "from 0 to 1"),
        ({"batch_size": 0}, UsageError, "batch_size"),
        ({"tokenizer_name": "./no/such/folder"}, UsageError, "There is no tokenizer at"),
    ],
)
def test_a_bad_run_leaves_good_output_as_it_was(
    tmp_path, monkeypatch, tiny, change, error, message
):
    monkeypatch.chdir(tmp_path)
    for name, text in ("in", GOLDEN), ("empty", ""), ("blank", " \n<|endoftext|>\n\n"):
        (tmp_path / f"{name}.txt").write_bytes(text.encode())
    good = {"input_file": "in.txt", "output_dir": "out", "tokenizer_name": tiny}
    assert preprocess_to_binary(**good) == ("out/train.bin", "out/val.bin")
    (tmp_path / "link.txt").symlink_to("out/preprocess_meta.txt")
    before = tree(tmp_path)
    with pytest.raises(error, match=message):
        preprocess_to_binary(**good | change)
    assert tree(tmp_path) == before


def test_a_mutated_corpus_gives_the_ids_of_what_it_spells_or_an_error(tmp_path, tiny):
    rng, accepted = random.Random(0), 0
    for _ in range(200):
        content = bytearray(GOLDEN.encode())
        at = rng.randrange(len(content))
        content[at : at + rng.randrange(3)] = rng.choice([rng.randbytes(1), b"", b"\r", b"\0"])
        try:
            train, val = run(tmp_path, bytes(content), tiny)
        except TokenmillError:
            continue
        accepted += 1
        assert train + val == reference(bytes(content), tiny)
    assert 50 < accepted < 200
