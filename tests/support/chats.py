"""Conversations and chat tokenizers for tests."""

import json
import re
from itertools import islice, pairwise

from tokenizers import Tokenizer

import tokenmill
from tests.support import builds
from tests.support import tokenizers as made
from tokenmill.tokenizer import load_tokenizer
from tokenmill.tokenizer.chat import ChatEncoder, ChatRenderer, load_chat_template

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WITH_TOOLS = "{% if tools %}{{ tools | tojson }}{% endif %}" + CHATML.replace(
    "{{ m.content }}",
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}",
)
_TAGGED = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content }}<|im_end|>{% endgeneration %}{{ '\\n' }}"
    "{% else %}{{ m.content }}<|im_end|>\n{% endif %}{% endfor %}"
)
CALL = {
    "id": "abcdefghi",
    "type": "function",
    "function": {"name": "weather", "arguments": {"city": "Oslo"}},
}
_CITY = {"city": {"type": "string", "description": "Where"}}
_PARAMETERS = {"type": "object", "properties": _CITY, "required": ["city"]}
_FUNCTION = {"name": "weather", "description": "Forecasts", "parameters": _PARAMETERS}
TOOLS = [{"type": "function", "function": _FUNCTION}]
_TAG = re.compile(
    r"<[|｜][^<>\s{}'\"]+>|<\w+\|>|<(?:start|end)_of_\w+>|</assistant>|\[/?[A-Z_]{4,}\]"
)


def chat(*contents, system=None):
    """A user and the assistant take turns to say `contents`."""
    roles = ["user", "assistant"] * len(contents)
    messages = [{"role": r, "content": c} for r, c in zip(roles, contents, strict=False)]
    return [{"role": "system", "content": system}] * (system is not None) + messages


def chat_tokenizer(template, kind="bytes"):
    """A small `transformers` tokenizer that has each `<|tag|>` of `template` as a special token.

    It is byte-level, also with "nfc" or with tokens that "rstrip", or has Llama 2's "pieces".
    """
    from transformers import PreTrainedTokenizerFast

    specials = ["<s>", "</s>", *sorted(set(_TAG.findall(template)))]
    config = {
        "added_tokens": [made.added(text, True, rstrip=kind == "rstrip") for text in specials],
        "normalizer": {"type": "NFC"} if kind == "nfc" else None,
        "pre_tokenizer": made.metaspace("first", False) if kind == "pieces" else made.byte_level(),
        "model": made.greedy_pieces() if kind == "pieces" else made.greedy_bytes(),
        "decoder": None if kind == "pieces" else made.byte_level(),
    }
    tokenizer = Tokenizer.from_str(json.dumps(config))
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def encoder_of(tokenizer, **options):
    """An encoder that can also `render`, as the readers do for it in a build."""
    spec = load_tokenizer(tokenizer)
    encoder = ChatEncoder(spec)
    encoder.render = ChatRenderer(spec, load_chat_template(tokenizer, spec), **options).render
    return encoder


def conversations(count, seed=0):
    """Of one to three rounds, a third of them with a system turn."""
    said = iter(builds.texts(6 * count, seed, longest=12))
    return [
        chat(*islice(said, 2 + 2 * (n % 3)), system="Be brief." if n % 3 == 1 else None)
        for n in range(count)
    ]


def marked(tokenizer, messages):
    """Ids and mask under `CHATML`, from `transformers` and a template with generation tags."""
    found = tokenizer.apply_chat_template(
        messages, chat_template=_TAGGED, return_dict=True, return_assistant_tokens_mask=True
    )
    return found["input_ids"], found["assistant_masks"]


def build_mix(folder, **options):
    """`folder / "data"`, with the sources chat and web, and the tokenizer as an object."""
    tokenizer = chat_tokenizer(CHATML)
    tokenizer.save_pretrained(folder / "tokenizer")
    builds.write_jsonl(folder / "chat.jsonl", conversations(120), "messages")
    builds.write_jsonl(folder / "web.jsonl", builds.texts(100, longest=30))
    (folder / "mix.toml").write_text(
        '[sources.chat]\nfiles = "chat.jsonl"\nmessages = "messages"\n'
        '[sources.web]\nfiles = "web.jsonl"\n'
    )
    options = {"val_ratio": 0.2, "shard_tokens": 4000} | options
    tokenmill.build(folder / "mix.toml", folder / "data", folder / "tokenizer", **options)
    return folder / "data", tokenizer


def masked_documents(data, split="train", source=None):
    """Each document's ids, and its mask."""
    tokens = tokenmill.open_tokens(data, split, source)
    mask = [1] * len(tokens) if tokens.mask is None else tokens.mask[:].tolist()
    edges = pairwise(tokens.bounds(0, tokens.num_documents).tolist())
    return [(tokens[a:b].tolist(), mask[a:b]) for a, b in edges]
