import json
import random
import shutil

import pyarrow as pa
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, processors

from tests.support import tokenizers as made
from tests.support.tokenizers import EOS, added, assemble, assert_exact, published, rows_of
from tokenmill import DataError, TokenmillError, UsageError
from tokenmill.tokenizer import (
    Encoder,
    decode,
    load_tokenizer,
    token_bytes,
    tokenizer_files,
)

TEXTS = [" Hello world", "a  b\n\t日本 <s></s><|endoftext|>", "It's 2024. " * 30]


@pytest.fixture(scope="module")
def small():
    return assemble(made.greedy_bytes(), made.byte_level(), None, [added("<s>", special=True)])


def save(folder, files):
    folder.mkdir(exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
    return folder


def ids(spec, texts=TEXTS, **options):
    return [row[:-1] for row in rows_of(Encoder(spec, **options).tokenise(pa.array(texts)))]


@pytest.mark.parametrize(
    "name, facts",
    [
        ("gpt2", (50257, EOS, 50256, 50256)),
        ("pythia", (50277, EOS, 0, 0)),
        ("roberta", (50265, "</s>", 2, 0)),
        ("smollm2", (49152, EOS, 0, 0)),
        ("t5", (32100, "</s>", 1, None)),
    ],
)
def test_a_hub_tokenizer_has_its_size_and_special_tokens(name, facts):
    spec = published(name)
    assert (spec.vocab_size, spec.eos_token, spec.eos_id, spec.bos_id) == facts


def test_a_bare_file_with_one_usual_eos_needs_no_flag(fixtures):
    llama, dolma = (load_tokenizer(fixtures / f"tokenizers/{n}.json") for n in ("llama", "dolma2"))
    assert (llama.name, llama.eos_token, llama.eos_id) == ("llama.json", "</s>", 2)
    assert (llama.vocab_size, dolma.vocab_size, dolma.eos_id) == (32003, 100278, 100257)


def test_no_eos_or_an_unclear_one_is_an_error_that_offers_candidates(tmp_path):
    with pytest.raises(UsageError, match=r"--eos with one of its special tokens: '\[SEP\]'"):
        load_tokenizer("google-bert/bert-base-uncased")
    config = {"model": made.bpe("ab"), "added_tokens": [added(t, True) for t in ("</s>", EOS)]}
    path = save(tmp_path, {"two.json": config, "tokenizer_config.json": {"eos_token": "a"}})
    with pytest.raises(UsageError, match=r"--eos.*endoftext.*</s>"):
        load_tokenizer(path / "two.json")
    assert load_tokenizer(path / "two.json", eos="</s>").eos_id == 2
    with pytest.raises(UsageError, match="'<eos>', which is not a token"):
        load_tokenizer(path / "two.json", eos="<eos>")


@pytest.mark.parametrize(
    "files, expected",
    [
        ({"tokenizer_config.json": {"eos_token": {"content": "<s>"}}}, "<s>"),
        ({"special_tokens_map.json": {"eos_token": "<s>"}}, "<s>"),
        ({"config.json": {"eos_token_id": 2}}, EOS),  # a class's default, and here a mere byte
        ({"tokenizer_config.json": {"eos_token": None}}, EOS),
    ],
)
def test_eos_comes_from_the_files_beside_the_tokenizer(small, tmp_path, files, expected):
    save(tmp_path, {"tokenizer.json": small.json.encode(), **files})
    assert load_tokenizer(tmp_path).eos_token == expected
    assert load_tokenizer(tmp_path / "tokenizer.json").eos_token == expected


def test_an_added_token_chosen_as_eos_is_text_when_spelled_out():
    spec = assemble(made.greedy_bytes(), made.byte_level(), None, [added("<end>")])
    spec = load_tokenizer(spec, eos="<end>")
    assert spec.eos_id not in ids(spec, ["a<end>b"])[0]


def test_truncation_padding_dropout_and_templates_do_not_apply(small):
    tokenizer = Tokenizer.from_str(small.json)
    tokenizer.enable_truncation(4)
    tokenizer.enable_padding(length=300)
    tokenizer.model.dropout = 0.5
    specials = [("<s>", small.bos_id), (EOS, small.eos_id)]
    tokenizer.post_processor = processors.TemplateProcessing(f"<s> $A {EOS}", None, specials)
    spec = load_tokenizer(tokenizer)
    assert spec.identity == small.identity
    assert made.reference(spec, TEXTS) == made.reference(small, TEXTS)
    assert_exact(Encoder(spec), TEXTS)
    assert tokenizer.truncation is not None  # the caller's object is left alone


def test_identity_follows_content_and_not_the_name_or_the_layout(small, tmp_path):
    def identity(config, **dump):
        (tmp_path / "tokenizer.json").write_text(json.dumps(config, **dump))
        return load_tokenizer(tmp_path).identity

    config = json.loads(small.json)
    config["model"]["merges"] = [" ".join(merge) for merge in config["model"]["merges"]]
    assert identity(config, indent=2, sort_keys=True) == small.identity
    others = {identity(config | {"normalizer": {"type": "NFC"}})}
    others.add(identity(config | {"pre_tokenizer": made.byte_level(prefix=True)}))
    config["model"]["merges"].pop()
    others |= {identity(config), load_tokenizer(small, eos="<s>").identity}
    assert len(others - {small.identity}) == 4


@pytest.mark.parametrize("name", ["gpt2", "t5", "llama", "smollm2"])
def test_saved_files_make_autotokenizer_agree_and_load_as_the_same(name, tmp_path, request):
    from transformers import AutoTokenizer

    if name == "llama":  # its own class would give " Hello world" other ids
        spec = load_tokenizer(request.getfixturevalue("fixtures") / "tokenizers/llama.json")
    else:
        spec = published(name)
    bos = name == "llama"
    model = {"config.json": {"model_type": "llama"}}
    folder = save(tmp_path / "saved", tokenizer_files(spec, bos=bos) | model)
    auto = AutoTokenizer.from_pretrained(folder)
    assert auto(TEXTS)["input_ids"] == ids(spec, bos=bos)
    assert (auto.eos_token_id, auto.bos_token_id) == (spec.eos_id, spec.bos_id)
    for again in map(load_tokenizer, (folder, auto)):
        assert (again.identity, again.bos_id, again.name) == (spec.identity, spec.bos_id, "saved")


def test_an_object_is_followed_where_it_differs_from_its_file(fixtures, tmp_path):
    from transformers import AutoTokenizer

    file = (fixtures / "tokenizers/llama.json").read_bytes()
    config = {"tokenizer_class": "LlamaTokenizerFast"}
    folder = save(tmp_path, {"tokenizer.json": file, "tokenizer_config.json": config})
    auto = AutoTokenizer.from_pretrained(folder)
    expected = auto(TEXTS, add_special_tokens=False)["input_ids"]
    assert ids(load_tokenizer(auto), parse_special=True) == expected
    assert ids(load_tokenizer(folder), [" Hello world"]) == [[29871, 15043, 3186]]


@pytest.mark.parametrize(
    "name, members",
    [
        ("gpt2", ["vocab.json", "merges.txt", "config.json"]),
        ("t5", ["spiece.model", "config.json"]),
    ],
)
def test_a_folder_with_no_tokenizer_json_is_loaded_through_transformers(name, members, tmp_path):
    for member in members:
        shutil.copy(hf_hub_download(made.HUB_NAMES[name], member), tmp_path)
    spec = load_tokenizer(tmp_path)
    assert ids(spec) == ids(published(name))
    assert spec.eos_id == published(name).eos_id
    assert name != "gpt2" or spec.identity == published(name).identity


def test_a_python_tokenizer_is_converted_if_that_gives_its_ids_and_else_refused():
    from transformers import ByT5Tokenizer, CanineTokenizer

    spec = load_tokenizer(ByT5Tokenizer())
    assert (spec.eos_id, spec.vocab_size) == (1, 384)
    assert ids(spec) == [[byte + 3 for byte in text.encode()] for text in TEXTS]
    with pytest.raises(UsageError, match="CanineTokenizer is written in Python"):
        load_tokenizer(CanineTokenizer())


def test_code_that_comes_with_a_tokenizer_is_never_run(tmp_path):
    config = {"auto_map": {"AutoTokenizer": ["own.Own", None]}, "tokenizer_class": "Own"}
    code = f"open({str(tmp_path / 'ran')!r}, 'w')".encode()
    save(tmp_path, {"tokenizer_config.json": config, "own.py": code})
    with pytest.raises(UsageError, match="transformers could not load it"):
        load_tokenizer(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_an_editor_is_the_same_tokenizer(small, tmp_path, encoding):
    save(tmp_path, {"tokenizer.json": (small.json + "\r\n").encode(encoding)})
    assert load_tokenizer(tmp_path).identity == small.identity


@pytest.mark.parametrize(
    "data, message",
    [
        (b"", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b'{"a": 0}', "not a tokenizer.json"),
        (b'{"model": 3}', "can load"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b'{"model": {"vocab": {"a": 4000000000}, "merges": []}}', "ids must be below"),
    ],
    ids=lambda value: value[:12],
)
def test_a_damaged_file_is_a_clear_error(tmp_path, data, message):
    with pytest.raises(DataError, match=message):
        load_tokenizer(save(tmp_path, {"tokenizer.json": data}))


def test_what_is_no_tokenizer_is_a_usage_error(tmp_path):
    for source in (tmp_path, tmp_path / "absent", "absent.json", "./absent", "", None, 3):
        with pytest.raises(UsageError, match="tokenizer"):
            load_tokenizer(source)


def test_a_mutated_file_gives_the_ids_of_tokenizers_or_a_clear_error(tmp_path):
    model = made.bpe(made.ALPHABET[:70], [("a", "b"), ("ab", "a"), ("1", "2")])
    text = assemble(model, made.SPLITTERS["digits"], None, [added("<a>")]).json
    rng, outcomes = random.Random(0), set()
    values = [None, True, False, 0, 7, -1, "", "a", "é", [], {}, ["a"], 1e99]

    def places(node):
        for key in list(node)[:12] if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    for _ in range(200):
        config = json.loads(text)
        node, key = rng.choice(list(places(config)))
        if rng.random() < 0.2:
            del node[key]
        else:
            node[key] = rng.choice(values)
        try:
            spec = load_tokenizer(save(tmp_path, {"tokenizer.json": config}))
            encoder = Encoder(spec)
            encoder.tokenise(pa.array(made.soup(0, 20)))
        except TokenmillError:
            outcomes.add("refused")
        else:
            assert_exact(encoder, made.soup(0, 20))
            outcomes.add(encoder.engine)
    assert {"refused", "tokenizers"} <= outcomes


def test_decoding_spells_out_special_tokens_and_refuses_foreign_ids():
    spec = published("gpt2")
    assert decode(spec, [15496, 995, 50256]) == f"Hello world{EOS}"
    assert decode(spec, []) == ""
    with pytest.raises(DataError, match="50257 is not among"):
        decode(spec, [1, 50257])


@pytest.mark.parametrize("name, extra", [("gpt2", 0), ("pythia", 0), ("llama", 1)])
def test_token_bytes_add_up_to_the_text(name, extra, request):
    if name == "llama":
        spec = load_tokenizer(request.getfixturevalue("fixtures") / "tokenizers/llama.json")
    else:
        spec = published(name)
    text = "Naïve       日本語 😀\n\tend"
    sizes = token_bytes(spec)
    assert sizes[[*ids(spec, [text])[0], spec.eos_id]].sum() == len(text.encode()) + extra
