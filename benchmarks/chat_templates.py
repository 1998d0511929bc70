"""Count the right, refused and wrong templates: `python -m benchmarks.chat_templates FOLDER [-v]`.

FOLDER holds `.jinja` files, such as llama.cpp's `models/templates`. Each gets a plain chat, and one
with tools as OpenAI stores it. The judge knows nothing of how tokenmill finds turns: it looks for
each message's words among the targets, and compares the text with `apply_chat_template`'s.
"""

import json
import re
import sys
from collections import Counter
from itertools import groupby, pairwise, product
from pathlib import Path
from typing import Any
from unittest import mock

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from transformers.utils import chat_template_utils

from tokenmill import TokenmillError
from tokenmill.tokenizer import load_tokenizer
from tokenmill.tokenizer.chat import ChatEncoder, ChatRenderer, load_chat_template
from tokenmill.tokenizer.chat.template import TODAY

_TAG = re.compile(
    r"<[|｜][^<>\s{}'\"]+>|<\w+\|>|<\w+_of_\w+>|<seed:\w+>|<sep>|</assistant>|\[/?[A-Z_]{4,}\]"
)
_PORT = {"port": {"type": "string", "description": "A harbour"}}
_SCHEMA = {"type": "object", "properties": _PORT, "required": ["port"]}
_TIDE = {"name": "tide", "description": "Gives tides", "parameters": _SCHEMA}
TOOLS = [{"type": "function", "function": _TIDE}]
TRAINED, CONTEXT = ("Quince", "Walnut", "Brest"), ("Fruit?", "Nut?", "Ebbing", "Gives tides")


def _plain() -> list[dict[str, Any]]:
    said = ["Fruit?", "Quince", "Nut?", "Walnut"]
    return [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(said)]


def _with_tools(arguments: object, content: str | None) -> list[dict[str, Any]]:
    function = {"name": "tide", "arguments": arguments}
    calls = [{"id": "k7Qp2Lm9x", "type": "function", "function": function}]
    call = {"role": "assistant", "content": content, "tool_calls": calls}
    result = {"role": "tool", "name": "tide", "tool_call_id": "k7Qp2Lm9x", "content": "Ebbing"}
    first, *rest = _plain()
    return [first, call, result, *rest]


def _tokenizer(template: str) -> PreTrainedTokenizerFast:
    """Make a tokenizer of bytes, with each of the template's tags as a special token."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    inner = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    inner.add_special_tokens(["<s>", "</s>", *sorted(set(_TAG.findall(template)))])
    return PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def _references(tokenizer: Any, has_tools: bool) -> list[str]:
    """Render each way of writing the conversation that the template takes."""
    forms = product([{"port": "Brest"}, '{"port": "Brest"}'], ["", None])
    chats = [_with_tools(*form) for form in forms] if has_tools else [_plain()]
    chats.append(
        [m | {"content": [{"type": "text", "text": m["content"] or ""}]} for m in chats[0]]
    )
    texts = []
    for messages, tools in product(chats, [TOOLS] if has_tools else [None, []]):
        options = {"tools": tools, "tokenize": False}
        try:
            with mock.patch.object(chat_template_utils, "datetime", mock.Mock(now=lambda: TODAY)):
                texts.append(tokenizer.apply_chat_template(messages, **options))
        except Exception:
            continue
    return texts


def judge(template: str, has_tools: bool) -> tuple[str, object]:
    """Give the verdict on one template, with the targets or the reason."""
    tokenizer = _tokenizer(template)
    spec = load_tokenizer(tokenizer)
    messages = _with_tools(json.dumps({"port": "Brest"}), None) if has_tools else _plain()
    try:
        renderer = ChatRenderer(spec, load_chat_template(tokenizer, spec))
        rendered = renderer.render(messages, {"tools": TOOLS} if has_tools else {})
    except TokenmillError as error:
        return "refused", error
    ids, mask = (part.values.tolist() for part in ChatEncoder(spec).tokenise([rendered]))
    groups = groupby(zip(ids, mask, strict=True), lambda pair: pair[1])
    runs = [(is_target, [i for i, _ in run]) for is_target, run in groups]
    answers = [run for is_target, run in runs if is_target]
    targets, text = [tokenizer.decode(run) for run in answers], tokenizer.decode(ids)
    trained = "\0".join(targets)
    # Where the template leaves an answer open, its last target is a token that tokenmill added.
    choices = [[run, run[:-1]] if is_target else [run] for is_target, run in runs]
    texts = {"".join(map(tokenizer.decode, choice)) for choice in product(*choices)}
    closer = next((i for i in tokenizer.encode(text.partition("Fruit?")[2]) if i >= 256), None)
    early = [a[-1] != closer == b[0] for (is_target, a), (_, b) in pairwise(runs) if is_target]
    faults = {
        "an answer is not trained on": not all(w in trained for w in TRAINED[: 2 + has_tools]),
        "context is lost": not all(word in text for word in CONTEXT[: 2 + 2 * has_tools]),
        "context is trained on": any(word in trained for word in CONTEXT),
        "the turns are miscounted": len(answers) != 2 + has_tools,
        "an answer has no stop": any(run[-1] < 256 for run in answers),
        "an answer stops before its turn does": any(early),
        "the arguments are mangled": bool(re.search(r"\{'port'|\\\"port|None", trained)),
        "the text is not the template's": not texts & set(_references(tokenizer, has_tools)),
    }
    found = [fault for fault, is_so in faults.items() if is_so]
    return ("wrong", [*found, *targets]) if found else ("right", targets)


def main() -> None:
    paths = sorted(Path(sys.argv[1]).glob("*.jinja"))
    verdicts: dict[str, Counter[str]] = {"plain": Counter(), "with tools": Counter()}
    for path, kind in product(paths, verdicts):
        verdict, detail = judge(path.read_text("utf-8"), kind != "plain")
        verdicts[kind][verdict] += 1
        if verdict != "right" or "-v" in sys.argv:
            print(f"{path.stem}, {kind}: {verdict}: {detail}")
    for kind, counts in verdicts.items():
        shown = ", ".join(f"{counts[name]} {name}" for name in ("right", "refused", "wrong"))
        print(f"{len(paths)} templates, {kind}: {shown}")
    sys.exit(any(counts["wrong"] for counts in verdicts.values()))


if __name__ == "__main__":
    main()
