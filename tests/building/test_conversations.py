import csv
import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from transformers import AutoTokenizer

import tokenmill
from tests.support import builds, chats
from tests.support.chats import CHATML, chat, marked, masked_documents
from tests.support.kills import published
from tokenmill import DataError, TokenmillError, UsageError
from tokenmill.documents import limits

CHATS = chats.conversations(150)
SPEAKERS = {"user": "human", "assistant": "gpt", "system": "system"}


@pytest.fixture(scope="module")
def tokenizer():
    return chats.chat_tokenizer(CHATML)


@pytest.fixture(scope="module")
def saved(tokenizer, tmp_path_factory):
    tokenizer.save_pretrained(folder := tmp_path_factory.mktemp("chat") / "tokenizer")
    return folder


@pytest.fixture
def chat_build(build, saved, tmp_path):
    def run(name="out", inputs=None, **options):
        if inputs is None:
            inputs = builds.write_jsonl(tmp_path / "chats.jsonl", CHATS, "messages")
        usual = {"tokenizer": saved, "messages": "messages", "val_ratio": 0}
        return build(name, inputs, **usual | options)

    return run


def written(folder, kind):
    rows = [{"messages": messages, "n": n} for n, messages in enumerate(CHATS)]
    if kind == "sharegpt.jsonl":
        for row in rows:
            said = row["messages"]
            row["messages"] = [{"from": SPEAKERS[m["role"]], "value": m["content"]} for m in said]
    path = folder / kind
    if kind.endswith("jsonl"):
        path.write_text("".join(json.dumps(row) + "\r\n" for row in rows), "utf-8-sig")
    elif kind == "a.json":
        path.write_text(json.dumps(rows, indent=2))
    elif kind == "a.parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=40)
    elif kind == "a.csv":
        with path.open("w", newline="") as file:
            cells = ([json.dumps(row["messages"]), row["n"]] for row in rows)
            csv.writer(file).writerows([["messages", "n"], *cells])
    elif kind == "dataset":
        return datasets.Dataset.from_list(rows)
    else:
        return datasets.IterableDataset.from_generator(lambda: iter(rows))
    return path


@pytest.mark.parametrize(
    "kind", ["a.jsonl", "sharegpt.jsonl", "a.json", "a.parquet", "a.csv", "dataset", "generator"]
)
def test_every_input_gives_the_ids_and_the_mask_of_transformers(
    chat_build, tokenizer, tmp_path, kind
):
    out = chat_build(inputs=written(tmp_path, kind), keep="n")
    assert masked_documents(out) == [marked(tokenizer, messages) for messages in CHATS]
    assert int(tokenmill.open_tokens(out).columns(149)["n"]) == 149
    assert tokenmill.verify(out)["documents"] == 150


def test_a_huge_line_gives_the_same(chat_build, tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "HUGE_BYTES", 100)
    long = [chat("é" * 400, "an answer " * 60)]
    out = chat_build(inputs=builds.write_jsonl(tmp_path / "long.jsonl", long, "messages"))
    assert masked_documents(out) == [marked(tokenizer, long[0])]


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "dataset"])
def test_a_row_s_tools_reach_the_template(chat_build, tmp_path, kind):
    (template := tmp_path / "tools.jinja").write_text("{{ tools | tojson }}" + CHATML)
    rows = [{"messages": chat("Q", "A"), "tools": tools} for tools in (None, chats.TOOLS)]
    inputs = tmp_path / f"a.{kind}"
    if kind == "jsonl":
        inputs.write_text("\n".join(map(json.dumps, rows)))
    elif kind == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), inputs)
    else:
        inputs = datasets.Dataset.from_list(rows)
    out = chat_build(inputs=inputs, chat_template=template)
    shown = [tokenmill.show(out, document=number) for number in range(2)]
    assert ["Forecasts" in text for text in shown] == [False, True]


@pytest.mark.parametrize(("kind", "place"), [("jsonl", "line 121"), ("parquet", "row 121")])
def test_a_bad_conversation_is_named_and_follows_on_error(
    chat_build, tokenizer, tmp_path, kind, place
):
    given = [*CHATS[:120], chat("only a question"), None, *CHATS[120:]]
    path = builds.write_jsonl(tmp_path / "bad.jsonl", given, "messages")
    if kind == "parquet":
        pq.write_table(pa.table({"messages": given}), path := tmp_path / "bad.parquet")
    with pytest.raises(DataError, match=rf"bad\.{kind}, {place}: .* no message is the assistant's"):
        chat_build(inputs=path)
    out = chat_build(inputs=path, on_error="skip")
    assert masked_documents(out) == [marked(tokenizer, messages) for messages in CHATS]
    manifest = json.loads((out / "manifest.json").read_text())
    assert (len(manifest["losses"]), manifest["dropped"]) == (1, {"null": 1})


def test_a_dataset_s_bad_conversation_is_named_too(chat_build):
    rows = datasets.Dataset.from_dict({"messages": [*CHATS[:3], chat("alone")]})
    with pytest.raises(DataError, match="the dataset, row 4: the conversation cannot be used"):
        chat_build(inputs=rows)
    assert len(masked_documents(chat_build(inputs=rows, on_error="skip"))) == 3


def test_a_conversation_that_a_filter_drops_need_not_be_sound(saved, tmp_path):
    rows = [{"messages": chat("Q", "A"), "ok": True}, {"messages": chat("Q"), "ok": False}]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (recipe := tmp_path / "mix.toml").write_text(
        '[sources.a]\nfiles = "a.jsonl"\nmessages = "messages"\n'
        'filters = [{field = "ok", equals = true}]\n'
    )
    built = tokenmill.build(recipe, tmp_path / "out", saved, val_ratio=0)
    assert built.documents == {"train": {"a": 1}} and "1 rows were dropped by filters" in str(built)
    with pytest.raises(UsageError, match="read by `tokenmill build` alone"):
        next(iter(tokenmill.load_dataset(str(recipe), split="train", streaming=True)))


def test_any_history_of_budgets_and_workers_gives_the_same_bytes(chat_build, monkeypatch):
    fresh = published(chat_build("fresh", tokens=9000, val_ratio=0.1))
    assert sum(name.endswith(".mask") for name in fresh) > 3
    chat_build(tokens=3000, val_ratio=0.1)
    out = chat_build(tokens=9000, val_ratio=0.1)
    assert published(out) == fresh
    next(out.glob("train/*/*/*.mask")).unlink()
    assert published(chat_build(tokens=9000, val_ratio=0.1)) == fresh
    assert published(chat_build("two", workers=2)) == published(chat_build("one", workers=1))
    early = "tokenmill.building.dispatch._Queue._worth_starting_early"
    monkeypatch.setattr(early, lambda *_: True)
    assert published(chat_build("trimmed", tokens=9000, val_ratio=0.1)) == fresh


def test_the_template_is_saved_and_a_rerun_may_not_change_it(chat_build, build, tmp_path):
    out = chat_build()
    ids = AutoTokenizer.from_pretrained(out).apply_chat_template(CHATS[0], return_dict=False)
    assert ids == masked_documents(out)[0][0]
    assert json.loads((out / "manifest.json").read_text())["version"] == 3
    copy = build("copy", out, tokenizer=None)
    assert masked_documents(copy) == masked_documents(out)
    assert (copy / "chat_template.jinja").read_text() == CHATML
    (other := tmp_path / "other.jinja").write_text("Hello. " + CHATML)
    with pytest.raises(UsageError, match="the chat template's hash was"):
        chat_build(chat_template=other)


def test_a_flipped_byte_of_a_mask_fails_verify(chat_build):
    path = min((out := chat_build()).glob("train/*/*/*.mask"))
    path.write_bytes(b"\x01" + path.read_bytes()[1:])
    with pytest.raises(TokenmillError, match="mask fails its checksum"):
        tokenmill.verify(out)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"bos": True}, "--bos applies to text"),
        ({"text_field": "text"}, "Pass one of them"),
        ({"messages": None}, "For chat, pass --messages messages"),
        ({"messages": None, "text_field": "messages"}, "If it is a conversation, pass --messages"),
        ({"messages": "chat"}, "Name the one that holds the conversation"),
        ({"messages": None, "chat_template": "x.jinja"}, "Name their field with --messages"),
        ({"allow_special": "<|tool|>"}, "not a special token"),
    ],
)
def test_what_does_not_suit_chat_is_refused(chat_build, options, words):
    with pytest.raises(TokenmillError, match=words):
        chat_build(**options)


def test_spelled_special_tokens_are_counted_or_allowed(saved, tokenizer, tmp_path, cli):
    texts = ["<|im_start|>a", "plain", "b</s>"] * 400
    command = ["build", builds.write_jsonl(tmp_path / "a.jsonl", texts), "--tokenizer", saved]
    said = cli(*command, "--out", tmp_path / "text", "--val-ratio", 0).stdout
    assert "800 documents spell out a special token" in said and "--allow-special" in said
    allowed = ["--allow-special", "<|im_start|>", "--val-ratio", 0]
    assert "400 documents spell" in cli(*command, "--out", tmp_path / "ids", *allowed).stdout
    start, eos = tokenizer.convert_tokens_to_ids(["<|im_start|>", "</s>"])
    first, _, third = builds.stored(tmp_path / "ids")[:3]
    assert first[0] == start != builds.stored(tmp_path / "text")[0][0] and third.count(eos) == 1
    assert "--allow-special '<|im_start|>'" in (tmp_path / "ids" / "README.md").read_text()
    assert (
        "--allow-special was not"
        in cli(*command, "--out", tmp_path / "text", *allowed, status=2).stderr
    )
