"""Every stock template in TRL's wheel, held to `transformers` and to TRL's patched copy."""

import importlib.util
import re
from pathlib import Path

import pytest

from tests.support.chats import CALL, TOOLS, chat, chat_tokenizer, encoder_of
from tokenmill.errors import ConversationError
from tokenmill.tokenizer.chat.template import TODAY

pytestmark = pytest.mark.full

TRL = importlib.util.find_spec("trl")
FOLDER = Path(TRL.origin).parent / "chat_templates" if TRL else None
STOCK = sorted(p.stem for p in FOLDER.glob("*.jinja") if "_training" not in p.stem) if TRL else []
FOR_IMAGES = ("idefics", "llava", "smolvlm")  # these take content only as a list of parts

PLAIN = [
    chat("Question one?", "Answer one."),
    chat("Question one?", "Answer one.", "Second query", "Reply two", system="Be brief!"),
    chat("Question one?", "", "Second query", "Reply two", "Third", "Last reply"),
    chat("  Padded query \n", "\n  Padded reply  ", "\tSecond query", " Reply two\n"),
    chat("日本語は?", "नमस्ते 😀 дом", "Ünïcödé", "مرحبا"),
    chat("Question one?", "Answer one.", "Unanswered query"),
]
RESULT = {"role": "tool", "name": "weather", "tool_call_id": CALL["id"], "content": "Drizzle"}
ANSWER = {"role": "assistant", "content": "Answer one."}
THOUGHT_FIELDS = ("reasoning", "reasoning_content", "thinking")
RICH = [
    [*chat("Question one?"), ANSWER | dict.fromkeys(THOUGHT_FIELDS, "Some thought")],
    [*chat("Question one?"), ANSWER | {"content": "", "tool_calls": [CALL]}, RESULT, ANSWER],
]


def in_parts(messages):
    return [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]


@pytest.fixture(autouse=True)
def the_same_day(monkeypatch):
    from transformers.utils import chat_template_utils

    monkeypatch.setattr(chat_template_utils, "datetime", type("", (), {"now": lambda: TODAY}))


@pytest.mark.parametrize("name", STOCK)
def test_a_stock_template_gives_the_ids_of_transformers_and_the_mask_of_trl(name):
    tokenizer = chat_tokenizer((FOLDER / f"{name}.jinja").read_text("utf-8"))
    encoder = encoder_of(tokenizer)
    family = re.sub(r"_v\d+$", "", name)
    patched = [path.read_text("utf-8") for path in FOLDER.glob(f"{family}*_training.jinja")]
    taken = 0
    for given in PLAIN + RICH:
        messages = in_parts(given) if name.startswith(FOR_IMAGES) else given
        tools = TOOLS if RESULT in given else None
        try:
            text = tokenizer.apply_chat_template(messages, tools, tokenize=False)
        except Exception:  # the template refuses this conversation, and so must we
            with pytest.raises(ConversationError):
                encoder.render(messages, {"tools": tools})
            continue
        needed = [m[key].strip() for m in given for key in ("content", "reasoning") if key in m]
        if not all(said in text for said in needed + (["Oslo", "Forecasts"] if tools else [])):
            with pytest.raises(ConversationError, match="leaves out"):
                encoder.render(messages, {"tools": tools})
            continue
        ids, mask = (
            r.values for r in encoder.tokenise([encoder.render(messages, {"tools": tools})])
        )
        row = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        if name.startswith("glm") and given[-1]["role"] == "assistant":  # it leaves that open
            assert (tokenizer.decode(ids[-1:]), mask[-1]) == ("<|user|>", True)
            ids, mask = ids[:-1], mask[:-1]
        assert ids.tolist() == tokenizer.apply_chat_template(messages, tools, return_dict=False)
        taken += 1

        said = [(m["content"].strip(), m["role"] == "assistant") for m in given]
        said += [("Some thought", True), ("Oslo", True)]
        compared = []
        for content, is_assistants in said:
            if content and (at := text.find(content)) >= 0:
                spans = enumerate(row.offset_mapping)
                tokens = [i for i, (a, b) in spans if a < at + len(content) and b > at]
                assert set(mask[tokens]) == {is_assistants}, (content, text)
                # Some patched templates count reasoning as part of the prompt. We never do.
                compared += tokens if content != "Some thought" else []
        compared += [i for i in range(len(ids)) if mask[i] and not mask[i + 1 : i + 2].any()]
        for template in patched:
            options = {"tools": tools, "chat_template": template}
            try:
                if tokenizer.apply_chat_template(messages, tokenize=False, **options) != text:
                    continue
            except Exception:
                continue
            theirs = tokenizer.apply_chat_template(
                messages, return_dict=True, return_assistant_tokens_mask=True, **options
            )["assistant_masks"]
            assert [theirs[i] for i in compared] == mask[compared].tolist(), text
    assert taken >= 3
