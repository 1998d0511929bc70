import json
import os

import datasets
import pytest

import tokenmill
from tests.support import builds
from tests.support.builds import stored
from tests.support.kills import published
from tokenmill import DataError, UsageError
from tokenmill.building import shards

SCRIPT = """
import datasets
open("ran", "w").close()

class Mine(datasets.GeneratorBasedBuilder):
    def _info(self):
        return datasets.DatasetInfo(features=datasets.Features({"text": datasets.Value("string")}))

    def _split_generators(self, dl_manager):
        return [datasets.SplitGenerator(s, gen_kwargs={"split": s}) for s in ("train", "dev")]

    def _generate_examples(self, split):
        yield from ((n, {"text": f"{split} {n}"}) for n in range(7))
"""


def manifest(out):
    return json.loads((out / "manifest.json").read_text())


def by_language(tmp_path, count, rows):
    lines = (json.dumps({"text": f"Line {n}.", "lang": f"l{n % (count + 1)}"}) for n in range(rows))
    (tmp_path / "all.jsonl").write_text("\n".join(lines))
    source = (
        '[sources.l{0}]\nfiles = "all.jsonl"\nfilters = [{{field = "lang", equals = "l{0}"}}]\n'
    )
    (tmp_path / "mix.toml").write_text("".join(map(source.format, range(count))))
    return tmp_path / "mix.toml"


def test_rows_that_filters_drop_are_counted(tmp_path, tok):
    out = tokenmill.build(by_language(tmp_path, 3, 2000), tmp_path / "out", tok)
    assert "500 rows were dropped by filters" in str(out)
    assert manifest(tmp_path / "out")["dropped"] == {"filtered": 500}


@pytest.mark.parametrize("tokens", [None, 900])
def test_shards_that_are_not_held_open_have_the_same_bytes(build, tmp_path, monkeypatch, tokens):
    options = {"inputs": by_language(tmp_path, 3, 900), "tokens": tokens, "shard_tokens": 700}
    held = published(build("held", **options))
    monkeypatch.setattr(shards, "MAX_OPEN_SHARDS", 0)
    assert published(out := build(**options)) == held
    assert not list(out.glob("*/*/*/.*"))


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts open files in /proc")
def test_open_files_do_not_grow_with_the_sources_of_one_file(build, tmp_path, monkeypatch):
    counts, add = [], shards.ShardSeries.add

    def counting(*arguments):
        add(*arguments)
        counts.append(len(os.listdir("/proc/self/fd")))

    monkeypatch.setattr(shards.ShardSeries, "add", counting)
    out = build(inputs=by_language(tmp_path, 50, 102), val_ratio=0)
    assert len(manifest(out)["splits"]["train"]) == 50
    assert max(counts) - min(counts) < 20


def test_quoting_settles_what_a_quote_in_a_tsv_means(build, tok, tmp_path):
    (table := tmp_path / "a.tsv").write_text('text\tn\n"one"\t1\n"two"\t2\n')
    for quoting, texts in {"csv": ["one", "two"], "none": ['"one"', '"two"']}.items():
        out = build(quoting, table, quoting=quoting, val_ratio=0)
        assert stored(out) == builds.encode(tok, texts)
        assert "--quoting" in manifest(out)["command"]


@pytest.mark.parametrize("names", [("train", "dev", "eval"), ("training", "holdout"), ("en",)])
def test_a_dataset_dict_is_split_alike_in_memory_and_saved(build, tmp_path, names):
    splits = {
        name: datasets.Dataset.from_dict({"text": builds.texts(30, seed)})
        for seed, name in enumerate(names)
    }
    (whole := datasets.DatasetDict(splits)).save_to_disk(tmp_path / "saved")
    in_memory, saved = build("a", whole), build("b", tmp_path / "saved")
    for split in ("train", "validation"):
        assert stored(in_memory, split) == stored(saved, split) != []


def test_a_script_is_run_only_if_trusted_and_is_never_tokenised(build, tok, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loaders" / "mine").mkdir(parents=True)
    (tmp_path / "loaders" / "mine" / "mine.py").write_text(SCRIPT)
    for name in ("loaders/mine", "loaders/mine/mine.py", tmp_path / "loaders" / "mine"):
        with pytest.raises(UsageError, match="--trust-remote-code"):
            build(inputs=name)
    with pytest.raises(UsageError, match="only input"):
        build(inputs=None, source={"a": ["loaders/mine"]})
    assert not os.path.exists("ran")
    out = build(inputs="loaders/mine", trust_remote_code=True)
    for split, word in {"train": "train", "validation": "dev"}.items():
        assert stored(out, split) == builds.encode(tok, [f"{word} {n}" for n in range(7)])
    assert {"loaders/mine", "--trust-remote-code"} <= set(manifest(out)["command"])

    exec(SCRIPT, module := {"__name__": __name__})
    assert stored(build("class", module["Mine"])) == stored(out)


@pytest.mark.parametrize(
    ("name", "words"), [("loaders/nosuch", "The loaders are"), ("o/r", "hf://datasets/o/r")]
)
def test_a_name_that_is_no_path_gets_a_hint(build, tmp_path, monkeypatch, name, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=words):
        build(inputs=name)


def test_bos_without_eos_starts_each_document_and_ends_none(build, tok, docs, tmp_path):
    (only_bos := tmp_path / "only-bos").mkdir()
    text = (tok / "tokenizer.json").read_text().replace(builds.EOS, "<|bos|>")
    (only_bos / "tokenizer.json").write_text(text)
    (only_bos / "tokenizer_config.json").write_text('{"bos_token": "<|bos|>"}')
    options = {"tokenizer": only_bos, "bos": True, "val_ratio": 0}
    out = build(no_eos=True, **options)
    expected = [[ids[-1], *ids[:-1]] for ids in builds.encode(tok, docs)]
    for each in (out, build("copy", out, tokenizer=None)):
        assert stored(each) == expected
        stated = [manifest(each)[name] for name in ("version", "bos_id", "eos_id")]
        assert stated == [3, expected[0][0], None]
        tokenmill.verify(each)
    assert "--no-eos" in manifest(out)["command"]
    batch = tokenmill.TokenStream(out, 64, 1, shuffle=False)[0]
    assert batch["input_ids"][0].tolist() == [token for ids in expected for token in ids][:64]
    with pytest.raises(UsageError, match="--no-eos leaves out"):
        build("other", no_eos=True, eos="<|bos|>", **options)


def test_a_build_with_eos_is_not_continued_without(build):
    assert manifest(build())["eos_id"] == 0
    with pytest.raises(UsageError, match="EOS id was 0"):
        build(no_eos=True)


def test_on_error_fail_overrides_a_recipe_that_skips(tmp_path, tok):
    (tmp_path / "a.jsonl").write_text('{"text": "Whole."}\n{"text": \n{"text": "Also."}\n')
    recipe = tmp_path / "r.toml"
    recipe.write_text('[sources.a]\nfiles = "a.jsonl"\non_error = "skip"\n')
    assert tokenmill.build(recipe, tmp_path / "out", tok, val_ratio=0).documents["train"]["a"] == 2
    with pytest.raises(DataError, match="line 2"):
        tokenmill.build(recipe, tmp_path / "strict", tok, on_error="fail")
    with pytest.raises(DataError, match="line 2"):
        tokenmill.train_tokenizer(recipe, tmp_path / "bpe", vocab_size=300, on_error="fail")


def test_a_val_ratio_that_ids_cannot_follow_is_refused(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"input_ids": [1, 2, 3]}\n')
    tokenmill.build(tmp_path / "a.jsonl", tmp_path / "usual")
    with pytest.raises(tokenmill.UsageError, match=r"--val-ratio has no effect.*Leave it out"):
        tokenmill.build(tmp_path / "a.jsonl", tmp_path / "asked", val_ratio=0.5)


def test_a_reading_flag_that_no_file_can_follow_is_refused(build):
    with pytest.raises(tokenmill.UsageError, match=r"--quoting has no effect.*Leave it out"):
        build(quoting="none")
