import os
import sys
import threading
from collections import namedtuple
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import tokenmill
from tests.support import builds
from tests.support.kills import kill_when, published
from tests.support.plain_signals import signals
from tests.support.published import parquet_rows
from tests.support.views import rows
from tokenmill import DataError, UsageError, annotate
from tokenmill.curate.annotating import function_columns
from tokenmill.tokenizer import decode, load_tokenizer

SPLITS = ("train", "validation")


def lengths(texts):
    return [len(text) for text in texts]


@pytest.fixture(scope="module")
def scored(built, tmp_path_factory):
    out = tmp_path_factory.mktemp("annotate") / "scored"
    return annotate(built, out, signals=True, function={"size": lengths})


@pytest.fixture
def small_units(monkeypatch):
    monkeypatch.setattr(function_columns, "_UNIT_DOCUMENTS", 40)


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Write the user's module, in the folder that the command runs in."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(source):
        sys.modules.pop("theirs", None)
        (tmp_path / "theirs.py").write_text(source)

    yield write
    sys.modules.pop("theirs", None)


def column(data, name, split="train"):
    return [row[name] for row in rows(data, split)]


@pytest.mark.parametrize("split", SPLITS)
def test_every_split_keeps_what_it_had_and_gains_the_columns(built, scored, split):
    spec = load_tokenizer(built)
    for old, new in zip(rows(built, split), rows(scored, split), strict=True):
        text = decode(spec, old["ids"][:-1])
        wanted = signals(text)
        digits = {k: float(str(np.float32(v))) for k, v in wanted.items() if isinstance(v, float)}
        assert new == old | wanted | digits | {"size": len(text)}


def test_the_summary_counts_the_flaws(scored):
    count = sum(scored.documents.values())
    assert scored.report["flaws"] == {"few_words": count}
    assert f"{count}  100.0%" in str(scored)


def test_later_views_and_copies_inherit_the_columns(scored, tmp_path):
    view = tokenmill.select(scored, tmp_path / "view", where="words > 20", order_by="size")
    again = annotate(view, tmp_path / "again", function={"SIZE": lambda t: ["x"] * len(t)})
    copy = tokenmill.build(again, tmp_path / "copy").path
    assert "take the place of the data's own: size" in str(again)
    for split in SPLITS:
        wanted = {r["id"]: (r["words"], "x") for r in rows(scored, split) if r["words"] > 20}
        for data in (again, copy):
            assert {r["id"]: (r["words"], r["size"]) for r in rows(data, split)} == wanted


def test_a_joined_document_is_measured_whole(scored, tmp_path):
    view = tokenmill.select(scored, tmp_path / "view", concat_by="lang")
    found = rows(annotate(view, tmp_path / "again", function={"size": lengths}))
    spec = load_tokenizer(scored)
    assert [row["size"] for row in found] == [len(decode(spec, row["ids"][:-1])) for row in found]


def test_a_streams_state_loads_on_the_annotated_view(built, tmp_path):
    view = tokenmill.select(built, tmp_path / "view", where="score > 1")
    for number, data in enumerate((built, view)):
        stream = tokenmill.TokenStream(data, 32, 4, seed=3)
        batches = iter(stream)
        list(islice(batches, 5))
        annotated = annotate(data, tmp_path / f"annotated{number}", function={"size": lengths})
        resumed = tokenmill.TokenStream(annotated, 32, 4, seed=3)
        resumed.load_state_dict(stream.state_dict())
        np.testing.assert_equal(tuple(next(iter(resumed))), tuple(next(batches)))


@pytest.mark.parametrize("split", SPLITS)
def test_a_loader_serves_the_columns(scored, split):
    served = tokenmill.load_dataset(
        "loaders/token_bin", "documents", data_dir=scored.path, split=split, streaming=True
    )
    wanted = {row["id"]: (row["words"], row["size"]) for row in rows(scored, split)}
    assert {row["id"]: (row["words"], row["size"]) for row in served} == wanted


def test_a_selection_that_names_a_missing_signal_says_to_annotate(built, tmp_path):
    with pytest.raises(UsageError, match="annotate --signals"):
        tokenmill.select(built, tmp_path / "view", where="flaw IS NULL")


def test_a_joined_file_becomes_the_views_own(built, tmp_path):
    known = [row["id"] for split in SPLITS for row in rows(built, split)][::-2]
    file = tmp_path / "scores.csv"
    file.write_text("id,edu,note\n" + "".join(f"{k},{n / 4},n{n}\n" for n, k in enumerate(known)))
    view = annotate(built, tmp_path / "view", join=file, on="id")
    file.unlink()
    wanted = {key: (n / 4, f"n{n}") for n, key in enumerate(known)}
    for row in (row for split in SPLITS for row in rows(view, split)):
        assert (row["edu"], row["note"]) == wanted.get(row["id"], (None, None))


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("id,score", "have a column 'score'"),
        ("id,Words", "--signals and --join"),
        ("id", "besides"),
    ],
)
def test_a_joined_column_that_clashes_is_refused(built, tmp_path, header, words):
    (file := tmp_path / "a.csv").write_text(f"{header}\nweb-1{',1' * header.count(',')}\n")
    with pytest.raises(UsageError, match=words):
        annotate(built, tmp_path / "view", signals=True, join=file, on="id")
    assert not (tmp_path / "view").exists()


@pytest.mark.parametrize(
    ("give", "wanted"),
    [
        (lambda texts: np.full(len(texts), 0.65, np.float32), 0.65),
        (lambda texts: [np.float32(0.65) for _ in texts], 0.65),
        (lambda texts: (True for _ in texts), True),
        (lambda texts: [(1, 0.5, None)] * len(texts), [1, 0.5, None]),
        (lambda texts: [namedtuple("L", "a b")("en", 1)] * len(texts), {"a": "en", "b": 1}),
        (lambda texts: [None] * len(texts), None),
        (lambda texts: [float("nan")] * len(texts), None),
        (lambda texts: np.ones((len(texts), 2), np.int8), [1, 1]),
        (
            lambda texts: [{"code": "en", "p": np.float16(0.5)}] * len(texts),
            {"code": "en", "p": 0.5},
        ),
    ],
)
def test_a_function_may_give_what_models_give(built, tmp_path, give, wanted):
    tokens = tokenmill.open_tokens(annotate(built, tmp_path / "view", function={"x": give}))
    assert tokens.columns(7)["x"] == wanted


def test_the_type_holds_the_values_of_every_unit(built, tmp_path, small_units):
    def late(texts):
        return [{"a": 0.5, "b": "!"} if t.startswith("0-390 ") else {"a": 1} for t in texts]

    view = annotate(built, tmp_path / "view", function={"x": late})
    chosen = tokenmill.select(view, tmp_path / "one", where="x.a < 1", keep_validation=True)
    assert column(chosen, "x") == [{"a": 0.5, "b": "!"}]


@pytest.mark.parametrize(
    ("give", "words"),
    [
        (lambda texts: texts[1:], "must give one for each"),
        (lambda texts: None, "gave NoneType"),
        (lambda texts: [("en", np.float32(0.9))] * len(texts), "document 0 of code.* a dict"),
        (lambda texts: [{"top": [["en", 1]]}] * len(texts), "document 0 of code.* a dict"),
        (lambda texts: {"a": texts}, "gave dict"),
        (lambda texts: [b""] * len(texts), "document 0 of code that no column can hold"),
    ],
)
def test_a_result_of_the_wrong_shape_is_refused(built, tmp_path, give, words):
    with pytest.raises(UsageError, match=words):
        annotate(built, tmp_path / "view", function={"x": give})


FAILING = """
import os
def size(texts):
    if os.path.exists("broken") and any(text.startswith("0-390 ") for text in texts):
        raise KeyError("no such language")
    with open("seen", "a") as file:
        file.write("." * len(texts))
    return [{} for text in texts]
"""


@pytest.mark.parametrize(
    ("mended", "keep_finished", "resumes"), [(0, False, True), (1, False, False), (1, True, True)]
)
def test_an_exception_names_the_document_and_loses_no_finished_work(
    built, module, small_units, mended, keep_finished, resumes
):
    module(FAILING.format(0))
    Path("broken").touch()
    number = next(row["document"] for row in rows(built) if row["id"] == "web-390")
    with pytest.raises(DataError, match=rf"document {number} of web.*KeyError.*theirs.py, line 5"):
        annotate(built, "view", function={"x": "theirs:size"})
    with pytest.raises(tokenmill.NotFoundError, match=r"unfinished.*again"):
        tokenmill.inspect("view")
    os.remove("broken")
    os.remove("seen")
    module(FAILING.format(mended))
    view = annotate(built, "view", function={"x": "theirs:size"}, keep_finished=keep_finished)
    assert (len(Path("seen").read_text()) < 150) == resumes
    assert set(column(view, "x")) == ({0, mended} if resumes else {mended})
    assert not Path("view", ".tokenmill").exists()


def test_a_function_that_cannot_be_pickled_runs_in_this_process(built, tmp_path, small_units):
    lock = threading.Lock()
    function = {"x": lambda texts: [lock.locked()] * len(texts)}
    assert set(column(annotate(built, tmp_path / "view", function=function), "x")) == {False}
    with pytest.raises(UsageError, match="MODULE:FUNCTION"):
        annotate(built, tmp_path / "other", function=function, workers=2)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({}, "Say what to add"),
        ({"function": lengths}, "needs a name"),
        ({"function": {"tokens": lengths}}, "is taken"),
        ({"function": {"a b": lengths}}, "letters, digits"),
        ({"function": {"words": lengths}, "signals": True}, "both give"),
        ({"function": {"x": "json"}}, "x=MODULE:FUNCTION"),
        ({"function": {"x": "json:absent"}}, "cannot load json:absent"),
        ({"function": {"x": "json:__name__"}}, "cannot be called"),
        ({"function": {"x": "json.py:dumps"}}, "Rename your file"),
        ({"signals": True, "keep_finished": True}, "is for --function"),
        ({"join": "a.csv"}, "Pass both"),
    ],
)
def test_flags_that_make_no_sense_are_refused(built, module, flags, words):
    with pytest.raises(UsageError, match=words):
        annotate(built, "view", **flags)


def test_parts_give_the_same_view(built, scored, tmp_path):
    flags = {"signals": True, "function": {"size": lengths}}
    for part in ("0/3", "2/3"):
        assert "without --part" in str(annotate(built, tmp_path / "view", **flags, part=part))
    assert files(annotate(built, tmp_path / "view", **flags)) == files(scored)


@pytest.mark.full
def test_processes_give_the_same_view(built, scored, tmp_path):
    function = {"size": lambda texts: list(map(len, texts))}
    spread = annotate(built, tmp_path / "spread", signals=True, function=function, workers=2)
    assert files(spread) == files(scored)


def files(view):
    return {name: data for name, data in published(view).items() if name.startswith("view.")}


@pytest.mark.full
def test_a_killed_run_resumes_to_the_same_view(tok, module, cli):
    module("import time\ndef f(texts):\n    time.sleep(0.05)\n    return list(map(len, texts))")
    tokenmill.build(builds.write_jsonl("a.jsonl", builds.texts(9000)), "data", tok)
    command = ["annotate", "data", "--signals", "--function", "size=theirs.py:f", "--out"]
    assert kill_when(
        [*command, "killed", "--workers", 2],
        lambda: any(Path("killed").glob(".tokenmill/function-*/[!.]*")),
    )
    assert "starts again" not in cli(*command, "killed").stderr
    cli(*command, "whole")
    assert published("killed") == published("whole")


def test_show_and_a_push_have_the_columns_in_every_split(scored, hub):
    first = rows(scored)[0]
    assert f"{first['size']}" in str(tokenmill.show(scored, document=0)).partition("size")[2]
    url = tokenmill.push(scored, "me/scored", "documents").url
    for split in SPLITS:
        wanted = {row["id"]: (row["words"], row["flaw"]) for row in rows(scored, split)}
        for found in (rows(url, split), parquet_rows(hub.files("me/scored"), "documents", split)):
            assert {row["id"]: (row["words"], row["flaw"]) for row in found} == wanted


def test_a_listing_leaves_out_most_signals_but_not_the_scores(scored, cli):
    command, every = ("find", scored.path, "0-390 "), tokenmill.open_tokens(scored).columns(0)
    line = cli(*command).stdout.splitlines()[1]
    names = [name for name in every if f'"{name}":' in line]
    assert names == [*every][:6] + [*every][-4:] and f"{len(every) - 10} more" in line
    whole = cli(*command, "--json").stdout + cli("show", scored.path, "--document", "0").stdout
    assert all(whole.count(f'"{name}":') >= 2 for name in every)
