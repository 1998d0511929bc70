"""Decide which token ends a document, and which begins one."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from tokenizers import Tokenizer

from tokenmill.errors import UsageError

Stated = Mapping[str, object]  # what a tokenizer's other files say of EOS and BOS

_USUAL_NAMES = {
    "eos": (
        "<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "<|eos|>", "[EOS]", "<EOS>",
        "<｜end▁of▁sentence｜>",
    ),
    "bos": (
        "<|begin_of_text|>", "<|startoftext|>", "<s>", "<bos>", "<|bos|>", "[BOS]", "<BOS>",
        "<｜begin▁of▁sentence｜>",
    ),
}  # fmt: skip
_NUMBER = re.compile(r"(id:)?([0-9]{1,9})")


@dataclass(frozen=True)
class EosChoice:
    given: str | int | None = None  # --eos: a token or an id; `token:2` or `id:2` says which
    needed: bool = True  # if not, and the tokenizer has no EOS, its BOS takes the place

    @property
    def as_id(self) -> int | None:
        number = _NUMBER.fullmatch(str(self.given))
        return int(number[2]) if number else None


def bos_id(tokenizer: Tokenizer, stated: Stated) -> int | None:
    return _role_id("bos", tokenizer, stated)


def template_start(processor: Mapping[str, Any] | None) -> tuple[int, ...]:
    """Find the ids that the `post_processor` of a tokenizer.json puts before a text."""
    if processor is None:
        return ()
    if "processors" in processor:  # each one wraps what the one before it gave
        return sum(map(template_start, reversed(processor["processors"])), ())
    if "cls" in processor:  # BERT's and RoBERTa's
        return (processor["cls"][1],)
    before = takewhile(lambda piece: "SpecialToken" in piece, processor.get("single", ()))
    names = [piece["SpecialToken"]["id"] for piece in before]
    return tuple(i for name in names for i in processor["special_tokens"][name]["ids"])


def eos_id(name: str, tokenizer: Tokenizer, stated: Stated, choice: EosChoice) -> int:
    if choice.given is not None:
        found = _given_id(name, tokenizer, choice)
        problem = f"--eos is {choice.given!r}, which is not a token of {name}."
    else:
        found = _role_id("eos", tokenizer, stated)
        if found is None and not choice.needed:
            found = bos_id(tokenizer, stated)
        problem = f"{name} does not say which token ends a document."
        if token := stated.get("eos_token"):
            problem = f"{name} names {token!r} as its EOS, but has no such token."
    if found is None:
        raise UsageError(f"{problem} {stated.get('advice') or _offer(list(_specials(tokenizer)))}")
    return found


def spelling(tokenizer: Tokenizer, token_id: int) -> str:
    # `id_to_token` gives an added token as normalised, which makes Llama's EOS "▁</s>".
    added = tokenizer.get_added_tokens_decoder().get(token_id)
    return str(added.content if added else tokenizer.id_to_token(token_id))


def _given_id(name: str, tokenizer: Tokenizer, choice: EosChoice) -> int | None:
    """Resolve --eos. A number is an id, but is refused if it could also be a token of digits."""
    text = str(choice.given).encode(errors="replace").decode()
    spelled: int | None = tokenizer.token_to_id(text)
    if (number := choice.as_id) is None or tokenizer.id_to_token(number) is None:
        if spelled is None and text.startswith("token:"):
            spelled = tokenizer.token_to_id(text.removeprefix("token:"))
        if number is None or spelled is None:
            return spelled
        meaning = f"{name} has no such id"
    elif (
        spelled in (None, number)
        or number in _specials(tokenizer).values()
        or isinstance(choice.given, int)
    ):
        return number
    else:
        meaning = (
            f"the id {number} of {name} is {spelling(tokenizer, number)!r} (--eos id:{number})"
        )
    raise UsageError(
        f"--eos {text} could be an id or a token: {meaning}, and the token {text!r} has the id "
        f"{spelled} (--eos token:{text}). {_offer(list(_specials(tokenizer)))}"
    )


def _specials(tokenizer: Tokenizer) -> dict[str, int]:
    added = tokenizer.get_added_tokens_decoder()
    return {token.content: i for i, token in sorted(added.items()) if token.special}


def _role_id(role: str, tokenizer: Tokenizer, stated: Stated) -> int | None:
    if isinstance(token := stated.get(f"{role}_token"), str):
        found: int | None = tokenizer.token_to_id(token)
        return found
    if f"{role}_token" in stated:
        return None
    specials = _specials(tokenizer)
    # A model's config often keeps its class's default id, so it counts only if that id is special.
    if isinstance(number := stated.get(f"{role}_token_id"), int) and number in specials.values():
        return number
    usual = [specials[token] for token in _USUAL_NAMES[role] if token in specials]
    return usual[0] if len(usual) == 1 else None


def _offer(specials: list[str]) -> str:
    if not specials:
        return "It has no special tokens: add one to it, or pass any token of it as --eos."
    hints = ("eos", "endoftext", "end_of", "</s", "sep", "eot", "end")
    ranked = sorted(specials, key=lambda token: [hint not in token.lower() for hint in hints])
    return f"Pass --eos with one of its special tokens: {', '.join(map(repr, ranked[:6]))}."
