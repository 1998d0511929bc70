import json
import logging
import random
from pathlib import Path

import pytest

from tests.support.documents import parquet, write
from tokenmill import DataError, TokenmillError, UsageError
from tokenmill.documents import ReadOptions
from tokenmill.recipes import from_inputs, resolve
from tokenmill.splits import Naming, says_eval, split_of

CARD = "---\nlicense: mit\n---\n"
URLS = "".join(f"https://data.invalid/v1/part-{n:04}.json.gz\n" for n in range(900))


def folder(root, names, **contents):
    for name, data in (dict.fromkeys(names, '{"text": "a"}\n') | contents).items():
        write(root / name, data)
    return root


def splits(location, config=None, **options):
    inputs = location if isinstance(location, list) else [location]
    (group,) = resolve(from_inputs(inputs, config=config), **options)
    found = {"train": group.train, "validation": group.holdout, **group.other_splits}
    return {split: sorted(f.name for f in files) for split, files in found.items() if files}


def layout(rng):
    """Files that each name one split, in one style or, beside sharded names, in several."""
    words = [["train", "training"], ["validation", "valid", "dev", "val"]]
    words += [["test", "testing", "eval", "evaluation"]]
    in_folders = ["{w}/{n}", "data/{w}/x/{n}", "{w}_{n}/a", "en-{w}/part{n}", "a.{w}2/{n}"]
    in_names = ["{w}-{n}", "c4-{w}.{n}", "en/{n}_{w}", "data/x {w}{n}", "sub/{w}{n}"]
    style = rng.choice([in_folders, in_names])
    names = [
        rng.choice(style).format(w=rng.choice(spellings), n=n) + ".jsonl"
        for spellings in words[:1] + rng.sample(words[1:], rng.randrange(3))
        for n in range(rng.randint(1, 3))
    ]
    if rng.random() < 0.3:
        shards = ["train", *rng.sample(["validation", "test", "extra"], rng.randrange(4))]
        names += [f"data/{s}-0000{n}-of-00002-ab1.jsonl" for s in shards for n in range(2)]
    return names


@pytest.mark.parametrize("seed", range(40))
def test_splits_are_those_that_datasets_finds(tmp_path, seed):
    from datasets.data_files import get_data_patterns, resolve_pattern

    rng = random.Random(seed)
    names = layout(rng)
    if seed % 2:  # with a card, files that name no split are left out as well
        names += ["README.md", "contest.jsonl", "notes/devices.jsonl"]
    root = folder(tmp_path / "corpus", names, **{"README.md": CARD} if seed % 2 else {})
    theirs = {}
    for split, patterns in get_data_patterns(root.as_posix()).items():
        for pattern in patterns:
            try:
                found = resolve_pattern(pattern, root.as_posix())
            except FileNotFoundError:
                continue
            for name in (path.removeprefix(f"{root.as_posix()}/") for path in found):
                is_eval = says_eval(name) and not seed % 2  # validation, except in a repo
                theirs.setdefault("validation" if is_eval else split_of(str(split)), set()).add(
                    name
                )
    assert splits(root, partial=True) == {split: sorted(files) for split, files in theirs.items()}


@pytest.mark.parametrize(
    "expected",
    [
        "train/c1/example_train_0 | validation/c1/example_holdout_0 | test/c1/example_holdout_0",
        "more train/00 | val | test",
        "a b | heldout/a | ",
        "a | web_holdout | web_test-00",
        "blood_test_results contest dev.to evaluation_of_risk |  | ",
        "train/a train/test_utils |  | ",
        "training_data/train |  | training_data/test",
        "train_test_split/train |  | train_test_split/test",
        "test_train | test_val | ",
        "Train | train_val | TEST",
    ],
)
def test_in_a_local_folder_only_held_out_files_leave_training(tmp_path, expected):
    parts = ([f"{name}.jsonl" for name in part.split()] for part in expected.split("|"))
    wanted = {s: n for s, n in zip(("train", "validation", "test"), parts, strict=True) if n}
    assert splits(folder(tmp_path, [name for n in wanted.values() for name in n])) == wanted


def test_a_repo_its_copy_and_a_config_without_data_files_agree(tmp_path, hub):
    names = ["train/00.jsonl", "val.jsonl", "test.jsonl", "stats.jsonl"]
    wanted = {"train": names[:1], "validation": names[1:2], "test": names[2:3]}
    hub.add("o/n", dict.fromkeys(names, b'{"text": "a"}'))
    assert splits("hf://datasets/o/n") == wanted
    assert splits(folder(tmp_path / "copy", names, **{"README.md": CARD})) == wanted
    card = "---\nconfigs:\n- {config_name: en, data_dir: en}\n- {config_name: de}\n---\n"
    root = folder(tmp_path / "both", [f"en/{name}" for name in names], **{"README.md": card})
    assert splits(root, "en") == {s: [f"en/{name}"] for s, (name,) in wanted.items()}


def test_a_file_that_a_card_lists_twice_is_held_out(tmp_path):
    files = {"training": "*.jsonl", "val": "b.jsonl", "test_x": "[bc].jsonl", "sample": "a.jsonl"}
    card = f"---\nconfigs:\n- {json.dumps({'config_name': 'default', 'data_files': files})}\n---\n"
    root = folder(tmp_path, ["a.jsonl", "b.jsonl", "c.jsonl"], **{"README.md": card})
    assert splits(root) == {"train": ["a.jsonl"], "validation": ["b.jsonl"], "test_x": ["c.jsonl"]}


def test_sharded_names_need_not_be_the_usual_ones(tmp_path):
    sft = [f"data/{split}_sft-00000-of-00001.jsonl" for split in ("train", "test")]
    assert splits(folder(tmp_path / "a", [*sft, "x.jsonl"])) == {"train": sft[:1], "test": sft[1:]}
    found = splits(folder(tmp_path / "b", ["train.jsonl", sft[1]]))
    assert found == {"train": ["train.jsonl"], "test": sft[1:]}


def test_the_summary_says_what_went_where_and_how_to_take_everything(tmp_path):
    names = ["test/a.jsonl", "train/a.jsonl", "train/b.jsonl"]
    (group,) = resolve(from_inputs([folder(tmp_path, names)]))
    (note,) = group.notes
    assert "test has 1 (test/a.jsonl); train has 2 (train/a.jsonl, ...)" in note
    assert group.passed_over == ("test/a.jsonl",)
    assert "--train-on-all" in note
    assert splits(tmp_path, naming=Naming.NOTHING) == {"train": names}


@pytest.mark.parametrize("suffix", [".jsonl", ".txt"])
@pytest.mark.parametrize("style", ["{split}", "{split}/{split[0]}0", "{split}/c1/{split[1]}"])
def test_a_folder_a_glob_and_a_list_are_divided_alike(tmp_path, style, suffix):
    named = {split: style.format(split=split) + suffix for split in ("test", "train", "validation")}
    root = folder(tmp_path, named.values())
    tops, files = sorted(root.iterdir()), [root / name for name in named.values()]
    for given in ([root], [root / f"**/*{suffix}"], tops, files):
        (group,) = resolve(from_inputs(given))
        found = {"train": group.train, "validation": group.holdout, "test": group.unused_held_out}
        assert {s: [f.url for f in some] for s, some in found.items()} == {
            split: [str(root / name)] for split, name in named.items()
        }
        assert len(splits(given, naming=Naming.NOTHING)["train"]) == 3


def test_a_source_of_held_out_files_alone_is_refused_in_a_mix(tmp_path):
    root = folder(tmp_path, ["web.jsonl", "val.jsonl"])
    mix = from_inputs([], {"web": root / "web.jsonl", "held": root / "val.jsonl"})
    with pytest.raises(UsageError, match=r"'held'.*val\.jsonl.*--train-on-all"):
        resolve(mix)
    assert len(resolve(mix, naming=Naming.NOTHING)) == 2


@pytest.mark.parametrize(
    ("names", "missing"),
    [
        (["train-00000-of-00003.jsonl", "train-00001-of-00003.jsonl"], "train-00002-of-00003"),
        (["part-000.jsonl", "part-002.jsonl"], "part-001"),
        (["a-00001-of-00002.txt", "b-00001-of-00003.txt"], "a-00000-of-00002"),
    ],
)
def test_half_a_copy_is_refused_unless_it_is_meant(tmp_path, names, missing):
    root = folder(tmp_path, names)
    for given in (root, root / "*"):
        with pytest.raises(DataError, match=f"{missing}.*--partial"):
            splits(given)
        assert splits(given, partial=True) == {"train": names}
    assert splits([root / name for name in names]) == {"train": names}


def test_numbered_books_are_no_shards(tmp_path):
    assert len(splits(folder(tmp_path, ["001.txt", "003.txt"]))["train"]) == 2


@pytest.mark.parametrize(
    "deletion",
    [
        {"remove": {"path": "day=1/a%20b.parquet"}},
        {"add": {"path": "x", "deletionVector": {"a": 1}}},
    ],
)
def test_a_delta_table_is_read_only_while_no_row_is_deleted(tmp_path, deletion):
    names = ["day=1/a b.parquet", "day=2/c.parquet"]
    root = folder(tmp_path, [], **dict.fromkeys(names, parquet({"text": ["a"]})))
    added = [{"add": {"path": name.replace(" ", "%20")}} for name in names]
    write(root / f"_delta_log/{0:020}.json", "\n".join(map(json.dumps, added)))
    assert splits(root) == {"train": names}
    commit = [{"remove": added[0]["add"]}, deletion]
    write(
        root / f"_delta_log/{1:020}.json",
        "\n".join(map(json.dumps, commit)).replace('"x"', '"day=1/a%20b.parquet"'),
    )
    for given in (root, root / "*/*.parquet", root / names[0]):
        with pytest.raises(DataError, match=r"Delta table.*a b\.parquet.*Export"):
            splits(given)
    assert splits(root / names[1]) == {"train": ["c.parquet"]}


@pytest.mark.parametrize(
    ("log", "kind"), [("metadata/v1.metadata.json", "Iceberg"), ("data/.hoodie/a.commit", "Hudi")]
)
def test_a_table_whose_log_is_not_followed_is_refused(tmp_path, log, kind):
    root = folder(tmp_path, [log], **{"data/a.parquet": parquet({"text": ["a"]})})
    for given in (root, root / "data/*.parquet"):
        with pytest.raises(DataError, match=f"{kind}.*Export"):
            splits(given)


def test_held_out_files_alone_are_taken_only_if_they_are_one_split(tmp_path):
    assert splits(folder(tmp_path, ["val-0.jsonl"])) == {"train": ["val-0.jsonl"]}
    with pytest.raises(UsageError, match="no split named train, only test, validation"):
        splits(folder(tmp_path, ["test.jsonl"]))


@pytest.mark.parametrize(
    "names",
    [
        ["dev/guide.md", "notes.txt", "test/a.md", "training/b.md"],
        ["lib/mill.ex", "mix.exs", "test/mill_test.exs"],
        ["eval.py", "src/test/a.py", "test/fixture.json", "train.py"],
    ],
)
def test_a_tree_of_pages_or_code_stays_whole(tmp_path, names):
    for given in (folder(tmp_path, names), tmp_path / "**"):
        assert splits(given) == {"train": names}


def test_columns_of_ids_are_left_to_the_rule_for_token_files(tmp_path):
    names = ["extra.parquet", "web_eval.parquet", "web_train.parquet"]
    root = folder(tmp_path, [], **dict.fromkeys(names, parquet({"input_ids": [[1, 2]]})))
    assert splits(root) == {"train": names}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"urls/v1.txt": URLS}, r"script \(corpus\.py\) and lists of URLs.*urls/v1\.txt"),
        ({"data/train_files.txt": "train/1.txt\ntrain/2.txt\n"}, "lists of URLs or paths"),
        ({}, r"holds a loading script \(corpus\.py\), not the corpus.*trust_remote_code"),
    ],
)
def test_a_script_and_its_lists_are_not_the_corpus(tmp_path, hub, files, message):
    files = {"corpus.py": "import datasets\n", "README.md": "Hello", **files}
    hub.add("o/n", {name: text.encode() for name, text in files.items()})
    for location in ("hf://datasets/o/n", folder(tmp_path / "corpus", [], **files)):
        with pytest.raises(DataError, match=message):
            splits(location)
    assert "corpus.py" in splits(tmp_path / "corpus/**")["train"]


def test_text_beside_a_script_is_read_without_the_script(hub):
    hub.add("o/n", {"n.py": b"import datasets\n", "a.txt": b"See https://example.org/a\n"})
    assert splits("hf://datasets/o/n") == {"train": ["a.txt"]}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train/index.json", "train/shard.00000.mds.zstd"], "MDS format.*LocalDataset"),
        (["_versions/1.manifest", "data/ab.lance"], "Lance format"),
        (["a.pkl", "b.pkl"], r"a\.pkl is a pickle"),
    ],
)
def test_another_tools_folder_is_refused_by_name(tmp_path, names, message):
    with pytest.raises(TokenmillError, match=message):
        splits(folder(tmp_path, names))


def test_a_reading_flag_that_no_file_has_a_use_for_is_pointed_out(tmp_path, caplog):
    options = ReadOptions("text", separator="", quoting="none")
    with caplog.at_level(logging.WARNING, "tokenmill"):
        resolve(from_inputs([folder(tmp_path, ["a.jsonl", "b.csv"])], options=options))
    assert caplog.messages == ["separator has no effect here: it applies to plain text."]
    with pytest.raises(TokenmillError, match=r"--separator has no effect.*Leave it out"):
        resolve(from_inputs([tmp_path], options=options), flags=options)


def test_a_source_tree_beside_a_dataset_loses_only_its_settings_and_held_out_data(tmp_path):
    code = ["a.py", "b.py", "c.py", "test/d.py", "tests/test_e.py"]
    root = folder(tmp_path, [*code, "data/train.jsonl", "data/test.jsonl"])
    Path(root, "config.json").write_text('{"layers": 12}')
    (group,) = resolve(from_inputs([root]))
    assert sorted(file.name for file in group.train) == sorted([*code, "data/train.jsonl"])
    assert [file.name for file in group.unused_held_out] == ["data/test.jsonl"]
    assert "config.json" in group.passed_over


def test_the_settings_of_a_source_tree_are_passed_over_and_named(tmp_path):
    code = {f"src/{n}.js": "let mill = 1;\n" * 20 for n in range(6)}
    settings = {
        "package.json": '{"name": "mill"}',
        "tsconfig.json": "{ // strict\n}",
        "a.csv": "x,y\n1,2",
    }
    root = folder(tmp_path, ["pages.jsonl"], **code, **settings)
    for given in (root, root / "**"):
        (group,) = resolve(from_inputs([given]))
        assert sorted(file.name for file in group.train) == ["pages.jsonl", *code]
        assert sorted(group.passed_over) == sorted(settings)
