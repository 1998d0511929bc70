import gzip
import json
import random
import re

import pyarrow as pa
import pytest

import tokenmill
from tests.support import tokenizers as made
from tests.support.builds import is_validation
from tests.support.gpt_u import REPOS, write_gpt_u
from tokenmill import DataError, UsageError, documents, recipes
from tokenmill.api import tokenizer_sample
from tokenmill.tokenizer import Encoder, decode, load_tokenizer


def words(alphabet, count, seed=0):
    """Documents of about 300 bytes in a language that has only these letters."""
    rng = random.Random(seed)
    lexicon = ["".join(rng.choices(alphabet, k=rng.randint(2, 7))) for _ in range(300)]
    return [" ".join(rng.choices(lexicon, k=55)) for _ in range(count)]


def write(path, texts):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def learnt(result):
    return "".join(map("".join, json.loads(load_tokenizer(result).json)["model"]["merges"]))


def draw(sources, size, weights=None):
    groups = recipes.resolve(recipes.from_inputs([], sources).with_options(weights))
    samples = tokenizer_sample.draw(groups, size, 0, 0)
    return {
        name: [t for b in s.train.batches for t in b.to_pylist()] for name, s in samples.items()
    }


def size_of(texts):
    return sum(len(text.encode()) for text in texts)


@pytest.fixture
def corpus(tmp_path):
    return write(tmp_path / "corpus.jsonl", words("abcdefgh", 300))


def test_it_loads_in_autotokenizer_runs_fast_and_loses_no_text(corpus, tmp_path):
    from transformers import AutoTokenizer

    out = tmp_path / "out"
    result = tokenmill.train_tokenizer(corpus, out, vocab_size=500, special_token=["<|pad|>"])
    spec, auto = load_tokenizer(out), AutoTokenizer.from_pretrained(out)
    assert (result.engine, spec.vocab_size, len(auto)) == ("gigatoken", 500, 500)
    assert (auto.eos_token_id, auto("<|pad|>")["input_ids"]) == (0, [1])
    texts = [*words("abcdefgh", 3), "Unseen: नमस्ते 😀\0\r\n  1234"]
    rows = [row[:-1] for row in made.rows_of(Encoder(spec).tokenise(pa.array(texts)))]
    assert rows == auto(texts)["input_ids"]
    assert [decode(spec, row) for row in rows] == texts


def test_the_default_pattern_keeps_hindi_words_whole_and_gpt2s_does_not(tmp_path):
    path = write(tmp_path / "hindi.jsonl", [f"{i} नमस्ते किताब" for i in range(200)])

    def tokens(name, **options):
        result = tokenmill.train_tokenizer(path, tmp_path / name, vocab_size=400, **options)
        assert result.engine == "gigatoken"
        return len(Encoder(load_tokenizer(result)).tokenise(pa.array([" नमस्ते किताब"])).values) - 1

    assert tokens("default") == 2
    assert tokens("gpt2", pattern="gpt2") > 6


def test_a_pattern_of_ones_own_is_followed_on_the_slower_engine(corpus, tmp_path):
    result = tokenmill.train_tokenizer(corpus, tmp_path / "o", vocab_size=300, pattern=r"\S+|\s")
    assert result.engine == "tokenizers"
    assert "Ġ" not in learnt(result)


def test_the_same_input_gives_the_same_files(corpus, tmp_path):
    for name in "ab":
        tokenmill.train_tokenizer(corpus, tmp_path / name, vocab_size=600)
    files = [{p.name: p.read_bytes() for p in (tmp_path / name).iterdir()} for name in "ab"]
    assert files[0] == files[1] and len(files[0]) == 2


def test_validation_documents_are_measured_and_never_trained_on(tmp_path):
    def on_side(texts, side):
        held = is_validation(texts, 0.5)
        return [text for text, is_held in zip(texts, held, strict=True) if is_held == side]

    held = on_side(words("xyz", 500), True)
    path = write(tmp_path / "mixed.jsonl", on_side(words("abc", 500), False) + held)
    result = tokenmill.train_tokenizer(path, tmp_path / "o", vocab_size=400, val_ratio=0.5)
    assert set(learnt(result)) == set("Ġabc")
    assert result.measured_on == {"default": "validation"}
    assert result.bytes_per_token == {"default": 1.0}  # it has learnt nothing of x, y or z


def test_a_recipes_holdout_is_never_opened_and_each_source_is_reported(tmp_path, cli):
    write(tmp_path / "data/web-0.jsonl", words("abc", 200))
    (tmp_path / "data/web-1.jsonl").write_text("{damaged")
    write(tmp_path / "data/code.jsonl", words("pqr", 200))
    (tmp_path / "mix.toml").write_text(
        '[sources.web]\nfiles = "web-*"\nweight = 3\nholdout = "last"\n'
        '[sources.code]\nfiles = "code.jsonl"\nweight = 1\n'
    )
    flags = "--recipe mix.toml --data-dir data --out o --vocab-size 500 --sample-bytes 40k"
    report = cli("train-tokenizer", *flags.split(), cwd=tmp_path).stdout
    assert re.search(r"web +30\.0 kB +\d\.\d\d", report), report
    assert re.search(r"code +10\.0 kB +\d\.\d\d", report), report


def test_weights_hold_when_a_source_runs_out_and_without_them_all_is_taken(tmp_path):
    texts = {"big": words("abc", 600), "small": words("é", 20)}
    sources = {name: write(tmp_path / f"{name}.jsonl", t) for name, t in texts.items()}
    sample = draw(sources, 10**9, {"big": 2, "small": 1})
    assert sample["small"] == texts["small"]
    assert size_of(sample["big"]) == 2 * size_of(texts["small"])
    assert draw(sources, 10**9) == texts


def test_the_sample_is_spread_over_units_and_rereads_them_only_to_fill_up(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "UNIT_BYTES", 10_000)
    monkeypatch.setattr(tokenizer_sample, "_LEAST_FROM_A_UNIT", 1)
    texts = [f"{i:04} {text}" for i, text in enumerate(words("abc", 1000))]
    sources = {"web": write(tmp_path / "web.jsonl", texts)}
    numbers = [int(text[:4]) for text in draw(sources, 9000)["web"][:-1]]
    assert len({number // 100 for number in numbers}) >= 4
    monkeypatch.setattr(documents, "UNIT_BYTES", 1)
    uneven = [tmp_path / "long.jsonl.gz", tmp_path / "short.txt"]  # a unit each
    uneven[0].write_bytes(gzip.compress(sources["web"].read_bytes()))
    uneven[1].write_text("a")
    assert sorted(draw({"web": uneven}, size_of(texts) + 1)["web"]) == [*texts, "a"]


def test_one_huge_document_is_cut_to_the_sample_size(tmp_path):
    (sample,) = draw({"book": write(tmp_path / "book.jsonl", ["日本語" * 100_000])}, 1000)["book"]
    assert sample == ("日本語" * 112)[:334]


def test_too_little_text_gives_a_smaller_vocabulary_and_none_is_an_error(tmp_path):
    path = write(tmp_path / "a.jsonl", ["ab ab"])
    assert tokenmill.train_tokenizer(path, tmp_path / "o", vocab_size=999).vocab_size == 259
    with pytest.raises(DataError, match="no text to train on"):
        tokenmill.train_tokenizer(write(path, [""]), tmp_path / "none", vocab_size=999)
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"vocab_size": 256}, "from 257"),
        ({"vocab_size": "lots"}, "--vocab-size"),
        ({"pattern": "gtp2"}, "no pattern named 'gtp2'"),
        ({"pattern": "(a"}, "does not compile"),
        ({"special_token": ["a"]}, "--special-token"),
        ({"special_token": ["ab"], "vocab_size": 2000}, "also a word"),
        ({"sample_bytes": 0}, "--sample-bytes"),
        ({"val_ratio": 1}, "--val-ratio"),
        ({"recipe": "gpt-u"}, "not both"),
    ],
)
def test_a_bad_option_is_named_and_nothing_is_written(corpus, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        tokenmill.train_tokenizer(corpus, tmp_path / "o", **{"vocab_size": 300, **options})
    assert not (tmp_path / "o").exists()


def test_a_tokenizer_is_replaced_only_when_asked_and_a_datasets_never(corpus, tmp_path):
    first = tokenmill.train_tokenizer(corpus, tmp_path / "o", vocab_size=300)
    with pytest.raises(UsageError, match="--overwrite"):
        tokenmill.train_tokenizer(corpus, first, vocab_size=400)
    tokenmill.train_tokenizer(corpus, first, vocab_size=400, overwrite=True)
    assert load_tokenizer(first).vocab_size == 400
    tokenmill.build(corpus, tmp_path / "data", first, workers=1)
    with pytest.raises(UsageError, match="is a dataset"):
        tokenmill.train_tokenizer(corpus, tmp_path / "data", vocab_size=300, overwrite=True)


def test_two_sources_in_one_file_keep_their_weights_when_the_rarer_runs_out(tmp_path):
    rows = [{"text": t, "kind": "c" if i % 50 else "py"} for i, t in enumerate(words("ab", 300))]
    (tmp_path / "code.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    table = '[sources.{}]\nfiles = "code.jsonl"\nweight = 1\n'
    table += 'filters = [{{field = "kind", {} = "py"}}]\n'
    (tmp_path / "mix.toml").write_text(
        table.format("py", "equals") + table.format("rest", "not_equals")
    )
    result = tokenmill.train_tokenizer(
        tmp_path / "mix.toml", tmp_path / "o", vocab_size=300, sample_bytes="20k", val_ratio=0
    )
    size = size_of(row["text"] for row in rows[::50])
    assert result.sample_bytes == {"py": size, "rest": size}


def test_gpt_u_is_sampled_by_weight_and_no_holdout_is_fetched_whatever_the_cache(hub, tmp_path):
    mix = write_gpt_u(tmp_path / "repos", files=3, documents=20)
    mix.serve(hub)
    holdouts = {domain: mix.files(domain, "holdout")[0] for domain in REPOS}

    def train(splits):
        (tmp_path / "splits.json").write_text(json.dumps(splits))
        options = {"sample_bytes": 20_000, "file_splits": tmp_path / "splits.json"}
        return tokenmill.train_tokenizer(
            "gpt-u", tmp_path / "o", vocab_size=300, overwrite=True, **options
        )

    weights = recipes.load_recipe("gpt-u").weights
    assert train({}).sample_bytes == {name: 20_000 * weight for name, weight in weights.items()}
    with pytest.raises(DataError, match="stale"):
        train({"edu": {"train": [holdouts["edu"]], "holdout": []}})
    fetched = [request.file for request in hub.requests if request.file]
    assert any(name.endswith(".parquet") for name in fetched)
    assert not [name for name in fetched if name.endswith(tuple(holdouts.values()))]
