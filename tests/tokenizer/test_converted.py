"""Tokenizers in other libraries' formats, made by those libraries and held to them."""

import base64
import io
import json
import pickle
import pydoc_data.topics
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import pyarrow as pa
import pytest
import sentencepiece
import tiktoken
from huggingface_hub import hf_hub_download
from tokenizers import ByteLevelBPETokenizer

import tokenmill
from tests.support.tokenizers import EOS, published, rows_of, soup
from tokenmill.errors import DataError, UsageError
from tokenmill.tokenizer import Encoder, encoder, from_tiktoken, load_tokenizer
from tokenmill.tokenizer.cuts import SafeCuts
from tokenmill.tokenizer.patterns import PATTERNS
from tokenmill.tokenizer.spec import backend

PROSE = list(pydoc_data.topics.topics.values())[:12]
WORDS = [
    "the",
    "object",
    "class",
    "é",
    "日本",
    "12",
    "(",
    "\n",
    " ",
    " ",
    "  ",
    "\t",
    "😀",
    "ﬁ",
    "'s",
]
TEXTS = [" Hello  world ", *soup(0, 200, bits=WORDS)]
IDENTITY = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
SENTENCEPIECE = {
    "bpe": {"model_type": "bpe"},
    "llama": {"model_type": "bpe", "byte_fallback": True, "split_digits": True, **IDENTITY},
    "gemma": {"model_type": "bpe", "byte_fallback": True, "add_dummy_prefix": False, **IDENTITY},
    "own symbols": {"model_type": "bpe", "user_defined_symbols": "class,("},
    "unigram": {"model_type": "unigram"},
    "unigram of bytes": {"model_type": "unigram", "byte_fallback": True, **IDENTITY},
}


def ids_of(spec, texts):
    return [row[:-1] for row in rows_of(Encoder(spec).tokenise(pa.array(texts, pa.large_string())))]


@cache
def trained_model(**settings):
    model = io.BytesIO()
    lines = (line for text in PROSE for line in text.splitlines())
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines, model_writer=model, vocab_size=500, minloglevel=2, **settings
    )
    return model.getvalue()


@cache
def trained_bpe():
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(PROSE + TEXTS, 700, show_progress=False)
    return tokenizer


@cache
def ranks():
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    byte_of = {char: byte for byte, char in bytes_to_unicode().items()}
    return {bytes(map(byte_of.get, token)): i for token, i in trained_bpe().get_vocab().items()}


def encoding(pattern):
    specials = {EOS: len(ranks()) + 1}  # after a gap, as in cl100k_base
    return tiktoken.Encoding(
        "own", pat_str=pattern, mergeable_ranks=ranks(), special_tokens=specials
    )


@pytest.fixture
def rank_file(tmp_path):
    lines = [b"%s %d\n" % (base64.b64encode(token), i) for token, i in ranks().items()]
    (tmp_path / "tokenizer.model").write_bytes(b"".join(lines))
    return tmp_path / "tokenizer.model"


@pytest.mark.parametrize("kind", SENTENCEPIECE)
def test_a_sentencepiece_model_gives_sentencepieces_ids(tmp_path, kind):
    (tmp_path / "m.model").write_bytes(model := trained_model(**SENTENCEPIECE[kind]))
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    spec = load_tokenizer(tmp_path / "m.model")
    assert ids_of(spec, TEXTS) == processor.encode(TEXTS)
    assert (spec.eos_id, spec.bos_id) == (processor.eos_id(), processor.bos_id())
    assert load_tokenizer(tmp_path).identity == load_tokenizer(processor).identity == spec.identity


@pytest.mark.parametrize("kind", ["bpe", "llama", "unigram"])
def test_a_long_document_is_cut_without_changing_sentencepieces_ids(monkeypatch, kind):
    processor = sentencepiece.SentencePieceProcessor(
        model_proto=trained_model(**SENTENCEPIECE[kind])
    )
    spec, text = load_tokenizer(processor), " " + "".join(TEXTS) + "  "
    for name in ("LONG_DOCUMENT", "FAST_PIECE", "SLOW_PIECE"):
        monkeypatch.setattr(encoder, name, 50)
    data = pa.array([text], pa.large_string()).buffers()[2]
    assert len([*SafeCuts(backend(spec.json, False)).cuts(memoryview(data).cast("B"), 50)]) > 20
    assert ids_of(spec, [text]) == processor.encode([text])


def test_a_build_stops_where_a_conversion_differs_from_its_library(tmp_path):
    (tmp_path / "m.model").write_bytes(trained_model(**SENTENCEPIECE["bpe"]))
    spec = load_tokenizer(tmp_path / "m.model")
    other = replace(spec.original, data=trained_model(**SENTENCEPIECE["unigram"]))
    (tmp_path / "a.txt").write_text(PROSE[0])
    with pytest.raises(DataError, match="where SentencePiece gives"):
        tokenmill.build(tmp_path / "a.txt", tmp_path / "d", tokenizer=replace(spec, original=other))
    assert pickle.loads(pickle.dumps(spec)).original == spec.original  # so workers check too


def test_a_model_folder_follows_autotokenizer_and_warns_where_sentencepiece_differs(
    tmp_path, caplog
):
    from transformers import AutoTokenizer

    (tmp_path / "tokenizer.model").write_bytes(trained_model(**SENTENCEPIECE["llama"]))
    (tmp_path / "tokenizer_config.json").write_text(
        '{"tokenizer_class": "LlamaTokenizer", "legacy": false}'
    )
    expected = AutoTokenizer.from_pretrained(tmp_path)(TEXTS, add_special_tokens=False).input_ids
    assert ids_of(load_tokenizer(tmp_path), TEXTS) == expected
    assert caplog.text.count("give the .model file itself") == 1


def test_a_sentencepiece_model_that_cannot_be_converted_is_refused(tmp_path):
    (tmp_path / "m.model").write_bytes(trained_model(model_type="char"))
    with pytest.raises(UsageError, match="only BPE and Unigram"):
        load_tokenizer(tmp_path / "m.model")
    (tmp_path / "m.model").write_bytes(trained_model(**SENTENCEPIECE["bpe"])[:3000])
    with pytest.raises(DataError, match="cut short"):
        load_tokenizer(tmp_path / "m.model")


@pytest.mark.parametrize(
    "pattern", [from_tiktoken._R50K, from_tiktoken._CL100K, PATTERNS["o200k"], r"\p{N}{1,2}+|\D+"]
)
def test_a_tiktoken_object_gives_tiktokens_ids(pattern):
    original, texts = encoding(pattern), [*soup(1, 400), "12345 \n  ", "a \nb"]
    spec = load_tokenizer(original)
    assert ids_of(spec, texts) == original.encode_ordinary_batch(texts)
    assert spec.eos_id == original.eot_token


def test_a_tiktoken_name_goes_to_tiktoken(monkeypatch):
    original = encoding(from_tiktoken._CL100K)
    monkeypatch.setitem(tiktoken.registry.ENCODINGS, "cl100k_base", original)
    assert load_tokenizer("cl100k_base").identity == load_tokenizer(original).identity


def test_a_file_of_ranks_needs_its_pattern_and_an_eos(rank_file):
    with pytest.raises(UsageError, match="PATH#PATTERN"):
        load_tokenizer(rank_file)
    with pytest.raises(UsageError, match=f"such as {len(ranks())}"):
        load_tokenizer(f"{rank_file}#llama3")
    with pytest.raises(UsageError, match="no pattern named 'lama3'"):
        load_tokenizer(f"{rank_file}#lama3", "900")
    spec = load_tokenizer(f"{rank_file}#llama3", "900")
    assert ids_of(spec, TEXTS) == encoding(PATTERNS["llama3"]).encode_ordinary_batch(TEXTS)
    assert (spec.eos_id, spec.vocab_size) == (900, 901)


def test_tekken_puts_its_special_tokens_first(tmp_path):
    vocab = [
        {"rank": i, "token_bytes": base64.b64encode(token).decode()}
        for token, i in sorted(ranks().items(), key=lambda entry: entry[1])
    ]
    config = {
        "pattern": PATTERNS["nemotron"],
        "default_num_special_tokens": 30,
        "default_vocab_size": len(vocab) + 30,
    }
    (tmp_path / "tekken.json").write_text(json.dumps({"config": config, "vocab": vocab}))
    assert load_tokenizer(tmp_path / "tekken.json").template_start == (1,)
    spec = load_tokenizer(tmp_path)
    plain = encoding(PATTERNS["nemotron"]).encode_ordinary_batch(TEXTS)
    assert ids_of(spec, TEXTS) == [[i + 30 for i in row] for row in plain]
    assert (spec.bos_id, spec.eos_id) == (1, 2)


@pytest.mark.full
@pytest.mark.parametrize(
    "name",
    ["tokenizer.model.v1", "mistral_instruct_tokenizer_240323.model.v3", "tekken_240718.json"],
)
def test_mistrals_files_give_the_ids_of_mistral_common(name):
    package = pytest.importorskip("mistral_common")
    from mistral_common.tokens.tokenizers.sentencepiece import SentencePieceTokenizer
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    path = Path(package.__file__).parent / "data" / name
    original = Tekkenizer.from_file(path) if "tekken" in name else SentencePieceTokenizer(str(path))
    spec, texts = load_tokenizer(path), [*PROSE, *soup(2, 2000)]
    assert ids_of(spec, texts) == [original.encode(text, False, False) for text in texts]
    assert (spec.bos_id, spec.eos_id) == (original.bos_id, original.eos_id)


@pytest.mark.parametrize("given", ["vocab.json", "."])
def test_gpt2s_vocabulary_and_merges_are_gpt2(tmp_path, given):
    for name in ("vocab.json", "merges.txt"):
        shutil.copy(hf_hub_download("openai-community/gpt2", name), tmp_path)
    spec = load_tokenizer(tmp_path / given)
    assert ids_of(spec, TEXTS) == ids_of(published("gpt2"), TEXTS)
    assert spec.eos_id == 50256


def test_merges_that_are_missing_or_cut_short_are_refused(tmp_path):
    vocabulary, merges = trained_bpe().save_model(str(tmp_path))
    lines = Path(merges).read_bytes().splitlines(keepends=True)
    Path(merges).write_bytes(b"".join(lines[:100]))
    with pytest.raises(DataError, match="cut short"):
        load_tokenizer(vocabulary, "id:0")
    Path(merges).unlink()
    with pytest.raises(DataError, match=r"no merges\.txt beside it"):
        load_tokenizer(vocabulary, "id:0")


def test_a_vocabulary_of_another_pattern_needs_that_pattern(tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(PROSE))
    trained = tokenmill.train_tokenizer(tmp_path / "a.txt", tmp_path / "t", vocab_size=1500)
    whole = load_tokenizer(trained)
    vocabulary, _ = backend(whole.json, False).model.save(str(tmp_path))
    with pytest.raises(UsageError, match="GPT-2's pattern would split"):
        load_tokenizer(vocabulary)
    assert ids_of(load_tokenizer(f"{vocabulary}#qwen3.5"), PROSE) == ids_of(whole, PROSE)


@pytest.mark.parametrize("model_type", ["gpt2", "llama", "t5", "bert", "qwen2", "gemma"])
def test_a_model_folder_with_no_vocabulary_is_refused(tmp_path, model_type):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    with pytest.raises(UsageError, match="no vocabulary"):
        load_tokenizer(tmp_path)


def test_a_number_as_eos_is_an_id_unless_it_could_be_the_digit():
    gpt2 = published("gpt2")
    with pytest.raises(UsageError, match=r"--eos id:2\).*--eos token:2\)"):
        load_tokenizer(gpt2, "2")
    chosen = [load_tokenizer(gpt2, eos).eos_id for eos in ("id:2", 2, "token:2", "50256")]
    assert chosen == [2, 2, 17, 50256]
    llama = sentencepiece.SentencePieceProcessor(
        model_proto=trained_model(**SENTENCEPIECE["llama"])
    )
    assert llama.piece_to_id("2") > 2
    assert load_tokenizer(llama, "2").eos_token == "</s>"
