"""Generated conversations under TRL's templates: the targets are right, or the row is refused.

Every message says a word that no other does, so the check needs to know nothing of any template.
"""

import importlib.util
import json
import random
import re
from itertools import count, groupby
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenmill
from tests.support.chats import TOOLS, WITH_TOOLS, chat_tokenizer, encoder_of, masked_documents
from tokenmill.errors import ConversationError

TRL = importlib.util.find_spec("trl")
FOLDER = Path(TRL.origin).parent / "chat_templates" if TRL else None
STOCK = sorted(p.stem for p in FOLDER.glob("*.jinja") if "_training" not in p.stem) if TRL else []
WORD = re.compile(r"(?:Trained|Context|Earlier|Hidden)\d+x")


def generated(seed):
    """A row whose words say what must become of them. Earlier reasoning may be stripped."""
    rng, numbers = random.Random(seed), count(1000 * seed)
    in_parts, has_tools = seed % 2, rng.random() < 0.4

    def word(kind):
        return f"{kind}{next(numbers)}x"

    def say(role, kind, **more):
        text = word(kind) + rng.choice(["", " é 😀", '\n"quoted"\n', " 1 < 2"])
        return {
            "role": role,
            "content": [{"type": "text", "text": text}] if in_parts else text,
        } | more

    def answer(is_last):
        trained = is_last or rng.random() < 0.6
        kind = "Trained" if trained else "Context"
        message = say(rng.choice(["assistant", "model"]), kind, weight=int(trained))
        if rng.random() < 0.3:
            message["reasoning"] = word(kind if is_last else "Earlier" if trained else "Hidden")
        return message, kind

    messages = [say(rng.choice(["system", "developer"]), "Context")] if rng.random() < 0.3 else []
    for left in range(rng.randint(1, 3), 0, -1):
        messages.append(say(rng.choice(["user", "human"]), "Context"))
        if has_tools and rng.random() < 0.6:
            message, kind = answer(False)
            function = {"name": "weather", "arguments": {rng.choice(["city", "town"]): word(kind)}}
            call = {"id": f"call_{seed}_{left}_id", "type": "function", "function": function}
            messages.append(message | {"content": None, "tool_calls": [call]})
            messages.append(say("tool", "Context", name="weather", tool_call_id=call["id"]))
        messages.append(answer(left == 1)[0])
    row = {"messages": messages, "tools": TOOLS if has_tools else None}
    return row | {"system": word("Context") if rng.random() < 0.1 else None}


def check(tokenizer, row, ids, mask):
    runs = groupby(zip(ids, mask, strict=True), lambda pair: pair[1])
    turns = [[i for i, _ in run] for is_target, run in runs if is_target]
    text, targets = tokenizer.decode(ids), "\0".join(map(tokenizer.decode, turns))
    for word in WORD.findall(json.dumps(row)):
        if word.startswith(("Trained", "Context")):
            assert word in text, (word, text)
        is_trained = word.startswith(("Trained", "Earlier"))
        assert targets.count(word) == (text.count(word) if is_trained else 0), (word, text)
    assert all(turn[-1] in tokenizer.added_tokens_decoder for turn in turns), targets
    assert not re.search(r"None|null|'text'|\{'", targets), targets


def tokenizer_for(name=None):
    """With one of TRL's templates, or else with the tests' own."""
    return chat_tokenizer((FOLDER / f"{name}.jinja").read_text("utf-8") if name else WITH_TOOLS)


@pytest.mark.parametrize("name", [None, *(pytest.param(n, marks=pytest.mark.full) for n in STOCK)])
def test_the_targets_hold_every_weighted_answer_and_nothing_else(name):
    tokenizer, taken = tokenizer_for(name), 0
    encoder = encoder_of(tokenizer)
    for row in map(generated, range(60)):
        try:
            rendered = encoder.render(row["messages"], row)
        except ConversationError:
            continue
        check(tokenizer, row, *(part.values.tolist() for part in encoder.tokenise([rendered])))
        taken += 1
    assert taken >= 10


@pytest.mark.parametrize("in_parts", [0, 1])
def test_json_parquet_and_a_dataset_agree(tmp_path, in_parts):
    rows, tokenizer = list(map(generated, range(in_parts, 80, 2))), tokenizer_for()
    if pa.array([{"b": 0, "a": 0}]).type.field(0).name == "a":  # older Arrow sorts what it stores
        rows = json.loads(json.dumps(rows, sort_keys=True))
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    table = pa.Table.from_pylist(rows)
    pq.write_table(table, tmp_path / "a.parquet")
    datasets.Dataset(table).to_json(tmp_path / "padded.jsonl")
    inputs = [tmp_path / name for name in ("a.jsonl", "a.parquet", "padded.jsonl")]
    inputs += [datasets.Dataset(table), datasets.Dataset.from_list(rows)]
    options = {"tokenizer": tokenizer, "messages": "messages", "val_ratio": 0}
    first, *others = (
        masked_documents(tokenmill.build(given, tmp_path / str(n), **options))
        for n, given in enumerate(inputs)
    )
    for given, other in zip(inputs[1:], others, strict=True):
        for ours, theirs in zip(first, other, strict=True):
            assert ours == theirs, (given, tokenizer.decode(ours[0]), tokenizer.decode(theirs[0]))
    for row, document in zip(rows, first, strict=True):
        check(tokenizer, row, *document)


@pytest.mark.parametrize(
    ("name", "options", "count", "target"),
    [
        (
            "alpaca_en_demo.json",
            {"prompt": ["instruction", "input"], "completion": "output"},
            999,
            "Making crepes",
        ),
        (
            "glaive_toolcall_en_demo.json",
            {"messages": "conversations"},
            300,
            '{"name": "search_recipes", "arguments": {"ing',
        ),
        (
            "reason_tool_use_demo_50.jsonl",
            {"messages": "messages"},
            50,
            "<think>Okay, the user is asking for schools",
        ),
    ],
)
def test_public_samples_build(fixtures, tmp_path, name, options, count, target):
    tokenizer = tokenizer_for()
    built = tokenmill.build(fixtures / "chat" / name, tmp_path, tokenizer, val_ratio=0, **options)
    documents = masked_documents(built)
    assert len(documents) == count
    assert target in tokenizer.decode([i for i, flag in zip(*documents[0], strict=True) if flag])
