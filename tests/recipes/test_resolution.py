import json

import pytest

from tests.support.documents import jsonl, mutations, read, write
from tests.support.gpt_u import REPOS, write_gpt_u
from tokenmill import DataError, TokenmillError, UsageError
from tokenmill.recipes import from_inputs, load_recipe, resolve, saved_splits

GPT_U = load_recipe("gpt-u")
CARD = """---
license: [mit]
configs:
- config_name: en
  default: true
  data_files:
  - {split: train, path: [en/a-*, en/b.jsonl]}
  - {split: validation, path: en/v.jsonl}
  - {split: test, path: en/t.jsonl}
- config_name: de
  data_dir: de
- config_name: fr
  data_files: fr/*.jsonl
---
"""
CARDED = {
    "README.md": CARD.encode(),
    **{f"{n}.jsonl": b"{}" for n in ("en/a-1", "en/b", "en/v", "en/t", "de/x/y", "fr/z")},
}


def names(files):
    return [file.name for file in files or ()]


def group(*inputs, config=None, **options):
    (found,) = resolve(from_inputs(inputs, config=config), **options)
    return found


def folder(root, files):
    for name in files:
        write(root / name, files[name] if isinstance(files, dict) else "{}")
    return root


@pytest.fixture(scope="module")
def mix(tmp_path_factory):
    return write_gpt_u(tmp_path_factory.mktemp("mix [1]"), documents=2)


def test_inputs_keep_their_order_and_a_file_named_twice_is_read_once(tmp_path):
    root = folder(tmp_path / "données [1]", ["b.txt", "a [2].txt", "sub/c.txt"])
    found = group(root / "b.txt", root / "*.txt", root / "a [2].txt", root)
    assert names(found.train) == ["b.txt", "a [2].txt", "sub/c.txt"]
    assert (found.name, found.holdout, found.weights, found.fixed_order) == (
        "default",
        None,
        None,
        False,
    )


def test_clutter_and_the_output_are_passed_over_and_named(tmp_path):
    folder(tmp_path, ["a.jsonl", "README.md", "_SUCCESS", "out/notes.txt", "outer/b.jsonl"])
    found = group(tmp_path, exclude=[tmp_path / "out"])
    assert names(found.train) == ["a.jsonl", "outer/b.jsonl"]
    assert found.passed_over == ("README.md", "_SUCCESS", "the output folder")
    assert names(group(tmp_path / "README.md").train) == ["README.md"]
    with pytest.raises(UsageError, match="lies in the output folder"):
        group(tmp_path / "out/notes.txt", exclude=[tmp_path / "out"])


def test_an_input_without_data_is_named(tmp_path):
    folder(tmp_path, ["README.md"])
    with pytest.raises(UsageError, match=r"holds no data files, only README\.md"):
        group(tmp_path)
    with pytest.raises(UsageError, match=r"Source 'web': .*\*\.jsnol matches no file"):
        resolve(from_inputs([], {"web": tmp_path / "*.jsnol"}))
    with pytest.raises(UsageError, match="no input has a card"):
        group(tmp_path / "README.md", config="en")


def test_files_are_relative_to_the_recipe_and_no_source_trains_on_a_holdout(tmp_path):
    folder(tmp_path, ["d/1.jsonl", "d/2.jsonl", "d/3.jsonl"])
    text = """
    sources.a = { files = "d", holdout = "d/[12].jsonl", weight = 1 }
    sources.b = { files = "d", text_field = "other", weight = 1 }
    sources.off = { files = "absent", weight = 0 }
    """
    a, b = resolve(load_recipe(write(tmp_path / "r.toml", text)))
    assert names(a.train) == names(b.train) == ["d/3.jsonl"]
    assert (names(a.holdout), b.holdout) == (["d/1.jsonl", "d/2.jsonl"], None)
    with pytest.raises(UsageError, match="Every file of 'a' is held out"):
        resolve(load_recipe(write(tmp_path / "r.toml", text.replace("[12]", "*"))))


def test_save_to_disk_folders_give_their_shards_and_keep_their_splits(tmp_path):
    import datasets

    splits = {
        name: datasets.Dataset.from_dict({"text": [name, "2"]})
        for name in ("train", "validation", "test")
    }
    datasets.DatasetDict(splits).save_to_disk(tmp_path, num_shards=dict.fromkeys(splits, 2))
    datasets.load_from_disk(tmp_path)["train"].map(lambda row: {"text": "cached"})
    whole, train = group(tmp_path), group(tmp_path / "train")
    for files, first in (
        (whole.train, "train"),
        (train.train, "train"),
        (whole.holdout, "validation"),
    ):
        assert [text for file in files for text in read(file.url)] == [first, "2"]
    assert len(whole.passed_over) == 2
    (tmp_path / "train/data-00001-of-00002.arrow").unlink()
    with pytest.raises(DataError, match="lacks 'train/data-00001-of-00002"):
        group(tmp_path)


@pytest.mark.parametrize("remote", [False, True])
def test_a_config_is_resolved_from_the_card(tmp_path, hub, remote):
    hub.add("o/n", CARDED)
    root = "hf://datasets/o/n" if remote else folder(tmp_path / "n", CARDED)
    found = group(root)
    assert names(found.train) == ["en/a-1.jsonl", "en/b.jsonl"]
    assert (names(found.holdout), found.passed_over, found.license) == (
        ["en/v.jsonl"],
        ("en/t.jsonl",),
        "mit",
    )
    assert names(group(root, config="de").train) == ["de/x/y.jsonl"]
    assert names(group(root, config="fr").train) == ["fr/z.jsonl"]
    with pytest.raises(UsageError, match=r"no config 'es'\. It has en, de, fr"):
        group(root, config="es")
    assert hub.bytes_sent("jsonl") == 0


def test_a_card_must_have_a_default_and_stay_inside_its_folder(tmp_path):
    folder(tmp_path, CARDED)
    write(tmp_path / "README.md", CARD.replace("  default: true\n", "").replace("fr/*", "../*"))
    with pytest.raises(UsageError, match="Pass --subset: en, de, fr"):
        group(tmp_path)
    with pytest.raises(DataError, match="outside"):
        group(tmp_path, config="fr")


def test_a_mutated_card_resolves_or_raises_our_error(tmp_path):
    folder(tmp_path, CARDED)
    refused = 0
    for data in mutations(CARD.encode(), 300):
        write(tmp_path / "README.md", data)
        try:
            assert set(names(group(tmp_path, config="en").train)) <= CARDED.keys()
        except TokenmillError:
            refused += 1
    assert 50 < refused < 280


def test_a_repo_without_configs_is_split_by_its_file_names(hub):
    files = ["data/train-0.jsonl", "data/test-0.jsonl", "dev.jsonl", "README.md", "script.py"]
    hub.add("o/n", dict.fromkeys(files, b"{}"))
    found = group("hf://datasets/o/n")
    assert (names(found.train), names(found.holdout)) == (files[:1], files[2:3])
    assert names(group("hf://datasets/o/n/data/*.jsonl").train) == ["train-0.jsonl"]
    pasted = group("https://huggingface.co/datasets/o/n/blob/main/dev.jsonl?download=true")
    assert (names(pasted.train), pasted.repo) == (["dev.jsonl"], "o/n")


def test_a_repo_is_pinned_and_a_later_run_can_keep_the_pin(hub):
    first = hub.add("o/n", {"a.jsonl": jsonl(["old"]).encode()})
    found = group("hf://datasets/o/n")
    assert (found.repo, found.revision, found.revisions) == ("o/n", first, {"o/n": first})
    second = hub.add("o/n", {"a.jsonl": jsonl(["newer"]).encode()})
    assert group("hf://datasets/o/n").revision == second != first
    assert group("hf://datasets/o/n", revisions=found.revisions) == found
    assert group(f"hf://datasets/o/n@{first}", revisions={"o/n": second}).train == found.train


@pytest.mark.parametrize(
    ("count", "order"), [(6, [3, 1, 0, 4, 2]), (11, [8, 6, 1, 3, 0, 7, 4, 2, 9, 5])]
)
def test_gpt_u_holds_out_the_last_file_and_shuffles_the_rest_afresh(tmp_path, count, order):
    mix = write_gpt_u(tmp_path, files=count, documents=1)
    groups = resolve(GPT_U, data_dir=tmp_path)
    assert [list(g.selections) for g in groups] == [["dclm"], ["edu"], ["code_py", "code_other"]]
    assert sum(weight for g in groups for weight in g.weights.values()) == 1
    for found in groups:
        files = sorted(mix.held[next(iter(found.selections))])
        assert (names(found.train), names(found.holdout)) == ([files[n] for n in order], files[-1:])
        assert found.fixed_order


def test_gpt_u_on_the_hub_is_listed_through_pages_and_nothing_is_downloaded(mix, hub):
    commits, hub.page = mix.serve(hub), 3
    for found in resolve(GPT_U):
        assert (found.repo, found.revision) == (REPOS[found.name], commits[found.name])
        assert names(found.train) == mix.files(found.name)
        assert names(found.holdout) == mix.files(found.name, "holdout")
    assert hub.bytes_sent(r"\.(zst|parquet)") == 0


def test_a_copy_that_is_missing_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"dclm is not a folder.*mlfoundations"):
        resolve(GPT_U, data_dir=tmp_path)


@pytest.mark.parametrize("text", ["", "{}", '{"edu": {"train": [], "holdout": []}}'])
def test_an_empty_cache_of_splits_gives_the_usual_split(mix, tmp_path, text):
    cache = write(tmp_path / "splits.json", text)
    assert resolve(GPT_U, data_dir=mix.folder, file_splits=cache) == resolve(
        GPT_U, data_dir=mix.folder
    )
    splits = saved_splits(GPT_U, cache, mix.folder)
    assert splits["code"] == {"train": mix.files("code"), "holdout": mix.files("code", "holdout")}
    assert json.loads(cache.read_text()) == splits


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_cache_made_before_the_repo_grew_keeps_its_order_and_holdout(mix, tmp_path, encoding):
    files = sorted(mix.held["edu"])
    saved = {"edu": {"train": files[3::-1], "holdout": files[4:5]}}
    cache = write(tmp_path / "splits.json", json.dumps(saved).encode(encoding))
    _, edu, code = resolve(GPT_U, data_dir=mix.folder, file_splits=cache)
    assert {"train": names(edu.train), "holdout": names(edu.holdout)} == saved["edu"]
    assert names(code.train) == mix.files("code")


@pytest.mark.parametrize(
    ("train", "holdout", "cause"),
    [
        ([0, 5], [], "005_00000.parquet, which is a holdout"),
        ([0, 5], [1], "005_00000.parquet, which is a holdout"),
        ([0, 1], [1], "001_00000.parquet, which is a holdout"),
        ([0, 9], [5], "not there, such as sample/10BT/009"),
        ([0, 0], [5], "a file twice"),
        ([], [5], "no file to train on"),
    ],
)
def test_a_stale_cache_is_refused(mix, train, holdout, cause):
    split = {"train": train, "holdout": holdout}
    saved = {key: [f"sample/10BT/{n:03}_00000.parquet" for n in split[key]] for key in split}
    with pytest.raises(DataError, match=f"'edu' is stale: .*{cause}"):
        resolve(GPT_U, data_dir=mix.folder, file_splits={"edu": saved})


def test_no_mutation_of_a_cache_puts_the_holdout_into_training(mix, tmp_path):
    code = GPT_U.with_options(only=["code_py"])
    accepted = 0
    for data in mutations(json.dumps(saved_splits(code, None, mix.folder)).encode(), 400):
        try:
            (found,) = resolve(code, data_dir=mix.folder, file_splits=write(tmp_path / "s", data))
        except TokenmillError:
            continue
        accepted += 1
        assert set(names(found.train)) <= set(mix.files("code"))
    assert accepted
