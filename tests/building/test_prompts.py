"""Prompts with completions, and the fields beside a conversation, through a whole build."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenmill
from tests.support.chats import CHATML, chat, chat_tokenizer, marked, masked_documents
from tokenmill import DataError, UsageError

ALPACA = [
    {"instruction": "Add them.", "input": "2 and 3", "output": "5"},
    {"instruction": "Name a fruit.", "input": "", "output": "Quince"},
]
FLAGS = {"prompt": ["instruction", "input"], "completion": "output"}


@pytest.fixture(scope="module")
def tokenizer():
    return chat_tokenizer(CHATML)


@pytest.fixture
def build(tmp_path, tokenizer):
    def run(rows, **options):
        (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        out = tmp_path / "out"
        tokenmill.build(tmp_path / "a.jsonl", out, tokenizer, val_ratio=0, **options)
        return masked_documents(out)

    return run


def targets(tokenizer, document):
    return tokenizer.decode([i for i, is_target in zip(*document, strict=True) if is_target])


def test_alpacas_fields_become_two_turns(build, tokenizer, tmp_path):
    chats = [chat("Add them.\n\n2 and 3", "5"), chat("Name a fruit.", "Quince")]
    assert build(ALPACA, **FLAGS) == [marked(tokenizer, each) for each in chats]
    card = (tmp_path / "out" / "README.md").read_text()
    assert all(f in card for f in ("--prompt instruction", "--prompt input", "--completion output"))


def test_a_recipe_and_a_csv_give_the_same(build, tokenizer, tmp_path):
    lines = [ALPACA[0], *(row.values() for row in ALPACA)]
    (tmp_path / "a.csv").write_text("".join(",".join(line) + "\n" for line in lines))
    (tmp_path / "r.toml").write_text(
        '[sources.a]\nfiles = "a.csv"\nprompt = ["instruction", "input"]\ncompletion = "output"\n'
    )
    built = tokenmill.build(tmp_path / "r.toml", tmp_path / "csv", tokenizer, val_ratio=0)
    assert masked_documents(built) == build(ALPACA, **FLAGS)


def test_a_recipe_can_do_without_a_template(build, tokenizer, tmp_path):
    expected = build(ALPACA, **FLAGS, chat_template="none")
    (tmp_path / "r.toml").write_text(
        'chat_template = "none"\n[sources.a]\nfiles = "a.jsonl"\n'
        'prompt = ["instruction", "input"]\ncompletion = "output"\n'
    )
    built = tokenmill.build(tmp_path / "r.toml", tmp_path / "bare", tokenizer, val_ratio=0)
    assert masked_documents(built) == expected


def test_answers_in_a_prompt_are_context(build, tokenizer):
    messages = chat("Q1", "A1", "Q2", "A2")
    rows = [{"prompt": messages[:3], "completion": messages[3:]}]
    rows += [{"history": [["Q1", "A1"]], "prompt": "Q2", "completion": "A2"}]
    first, second = build(rows, prompt="prompt", completion="completion")
    assert first == second and first[0] == marked(tokenizer, messages)[0]
    assert targets(tokenizer, first) == "A2<|im_end|>"


def test_with_no_template_the_strings_are_joined_as_they_are(build, tokenizer):
    rows = [{"q": "Is </s> text?\n", "a": "Yes"}]
    (document,) = build(rows, prompt="q", completion="a", chat_template="none", bos=True)
    assert tokenizer.decode(document[0]) == "<s>Is </s> text?\nYes</s>"
    assert document[0].count(tokenizer.eos_token_id) == 1
    assert targets(tokenizer, document) == "Yes</s>"


@pytest.mark.parametrize(
    ("row", "options", "error", "named"),
    [
        (ALPACA[0], {}, DataError, "--prompt instruction --prompt input --completion output"),
        (ALPACA[0], FLAGS | {"prompt": "instruction"}, DataError, "--prompt input"),
        (ALPACA[0], FLAGS | {"prompt": ["instruction", "inptu"]}, DataError, "'inptu'"),
        (ALPACA[0], {"completion": "output"}, UsageError, "--prompt"),
        (ALPACA[0], FLAGS | {"messages": "output"}, UsageError, "--messages"),
        (ALPACA[0] | {"label": False}, FLAGS, DataError, "--allow-dropped label"),
        (ALPACA[0] | {"system": "S"}, FLAGS | {"chat_template": "none"}, DataError, "system"),
        ({"prompt": "Q", "completion": "A"}, {"messages": "completion"}, DataError, "--prompt"),
        ({"prompt": "Q", "m": chat("Q", "A")[1:]}, {"messages": "m"}, DataError, "--prompt"),
        ({"text": "T"}, {"allow_dropped": "name"}, UsageError, "--messages"),
    ],
)
def test_a_row_that_would_lose_its_prompt_names_the_flags(build, row, options, error, named):
    with pytest.raises(error, match=named):
        build([row], **options)


def test_a_prompt_that_the_messages_repeat_is_no_error(build, tokenizer):
    rows = [{"prompt": "Q", "messages": chat("Q", "A")}]
    assert build(rows, messages="messages") == [marked(tokenizer, chat("Q", "A"))]


def test_the_flag_that_an_error_names_accepts_the_loss(build, tokenizer):
    rows = [{"messages": [m | {"country": "NO"} for m in chat("Q", "A")]}]
    with pytest.raises(DataError, match=r"(?s)line 1.*--allow-dropped country"):
        build(rows, messages="messages")
    found = build(rows, messages="messages", allow_dropped="country")
    assert found == [marked(tokenizer, chat("Q", "A"))]


@pytest.mark.parametrize("name", ["loss_mask", "label_mask"])
def test_a_mask_beside_ids_is_a_mask(build, name):
    assert build([{"input_ids": [5, 6, 7], name: [0, 1, 1]}]) == [([5, 6, 7], [0, 1, 1])]


TWO_TURNS = chat("Q1", "A1", "Q2", "A2")


@pytest.mark.parametrize(
    "field",
    [
        {"label": False},
        {"label": "False"},
        {"kto_tag": False},
        {"weight": 0},
        {"loss_weight": 0.5},
        {"loss_mask": [0, 0, 0, 1]},
    ],
    ids=str,
)
def test_a_row_that_disowns_an_answer_is_refused_by_name(build, tokenizer, field):
    (name,) = field
    rows = [{"messages": TWO_TURNS, "prompt": "Q1", "completion": "A1", **field}]
    for form in ({"messages": "messages"}, {"prompt": "prompt", "completion": "completion"}):
        with pytest.raises(DataError, match=f"`{name}`(?s:.*)--allow-dropped {name}"):
            build(rows, **form)
    assert build(rows, messages="messages", allow_dropped=name) == [marked(tokenizer, TWO_TURNS)]


def test_a_row_that_wants_its_answers_is_trained_on(build, tokenizer):
    fields = [{"label": True}, {"label": 0}, {"weight": 1.0}, {"only_last": False}]
    rows = [{"messages": TWO_TURNS, **field} for field in fields]
    assert build(rows, messages="messages") == [marked(tokenizer, TWO_TURNS)] * len(rows)


def test_only_last_makes_the_earlier_answers_context(build, tokenizer):
    (document,) = build([{"messages": TWO_TURNS, "only_last": True}], messages="messages")
    assert document[0] == marked(tokenizer, TWO_TURNS)[0]
    assert "A2" in targets(tokenizer, document) and "A1" not in targets(tokenizer, document)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    ("row", "field"),
    [
        ({"messages": TWO_TURNS, "system_message": "Be brief."}, "messages"),
        ({"turns": TWO_TURNS, "systemInstruction": {"parts": [{"text": "Be brief."}]}}, "turns"),
        ({"body": {"messages": TWO_TURNS, "system": "Be brief."}}, "body.messages"),
        ({"body": {"messages": TWO_TURNS}, "system": "Be brief."}, "body.messages"),
    ],
)
def test_a_system_prompt_is_found_where_it_is_kept(tmp_path, tokenizer, row, field, suffix):
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "a.parquet")
    file, out = tmp_path / f"a.{suffix}", tmp_path / "out"
    tokenmill.build(file, out, tokenizer, messages=field, val_ratio=0)
    system = {"role": "system", "content": "Be brief."}
    assert masked_documents(out) == [marked(tokenizer, [system, *TWO_TURNS])]


def test_a_completion_that_repeats_its_prompt_is_asked_once(build, tokenizer):
    once = chat("Q1", "A1")
    with_system = [{"role": "system", "content": "Be brief."}, *once]
    rows = [{"prompt": "Q1", "chosen": each} for each in (once, with_system)]
    expected = [marked(tokenizer, once), marked(tokenizer, with_system)]
    assert build(rows, prompt="prompt", completion="chosen") == expected


@pytest.mark.parametrize("name", ["response_mask", "target_mask", "loss_weights"])
def test_other_names_of_a_loss_mask_are_masks(build, name):
    ((_, mask),) = build([{"input_ids": [5, 6, 7], name: [0, 1.0, 1]}])
    assert list(mask) == [0, 1, 1]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_field_called_mask_is_refused_unless_labels_settle_it(tmp_path, suffix):
    def build(row):
        (tmp_path / "a.jsonl").write_text(json.dumps(row))
        pq.write_table(pa.Table.from_pylist([row]), tmp_path / "a.parquet")
        return tokenmill.build(tmp_path / f"a.{suffix}", tmp_path / "out")

    row = {"tokens": [5, 6, 7], "mask": [True, False, False]}
    with pytest.raises(UsageError, match=r"'mask'.*loss_mask"):
        build(row)
    ((_, mask),) = masked_documents(build(row | {"labels": [-100, 6, 7]}))
    assert list(mask) == [0, 1, 1]
