"""Learn from a template which text opens the assistant's turn, and which token closes it.

The template renders a few made-up conversations whose contents are marks. What stands between two
marks is the template's own text: the end of one turn, then the header of the next.
"""

import contextlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from tokenmill.errors import UsageError
from tokenmill.tokenizer.chat.conversation import (
    ASSISTANT,
    Conversation,
    ConversationError,
    Message,
)
from tokenmill.tokenizer.chat.template import ChatTemplate

MARK = re.compile(r"Qz(\d+)zQ")  # letters and digits, which no template escapes

_TAG = r"<[^<>\s]+>|\[/?[A-Z_]+\]"
_CALL_ID = "123456789"  # Mistral's templates demand nine characters
Atoms = list[str]  # text in pieces that are never cut: added tokens, tags, words and characters


def mark(number: int) -> str:
    return f"Qz{number}zQ"


@dataclass(frozen=True)
class Markers:
    headers: frozenset[str]  # the assistant speaks after any of these
    ends: frozenset[str]  # tokens that end its turn
    pauses: tuple[str, ...]  # tokens after which it goes on under a new header, as after reasoning


def learn_markers(template: ChatTemplate, added_tokens: Collection[str]) -> Markers:
    problems = []
    for in_parts in (False, True):  # a template for images takes only a list of parts
        try:
            return _Probe(template, added_tokens, in_parts).markers()
        except ConversationError as problem:
            problems.append(problem)
    raise UsageError(
        f"{template.name} does not show where the assistant's turns are. On a plain conversation, "
        f"{problems[0]}. Give another as --chat-template, or make the ids and `labels` yourself "
        "and give those to `tokenmill build`."
    )


def alternatives(strings: Iterable[str]) -> str:
    """A regular expression for the longest of `strings` that is at a place."""
    return "|".join(map(re.escape, sorted(strings, key=lambda text: (-len(text), text)))) or "(?!)"


class _Probe:
    def __init__(self, template: ChatTemplate, added: Collection[str], in_parts: bool) -> None:
        self._template, self._in_parts = template, in_parts
        token = f"{alternatives(token for token in added if token.strip())}|{_TAG}"
        self._is_token = re.compile(token).fullmatch
        self._atoms = re.compile(rf"{token}|[^\W_]+|.", re.DOTALL).findall
        self._spell_arguments: Callable[[dict[str, str]], object] = dict
        try:
            self._gaps("user", "call")
        except ConversationError:  # it may want a call's arguments as a string
            self._spell_arguments = json.dumps

    def markers(self) -> Markers:
        _, first, answered, second, tail = self._gaps("user", ASSISTANT, "user", ASSISTANT)
        header = self._header([first, second], answered)
        if tail[-len(header) :] == header:  # the template always ends by asking for more
            tail = tail[: -len(header)]
        between = self._tokens(_shared(answered, tail))[-1:] or self._tokens(answered)[:1]
        if not between:
            raise ConversationError("no token ends the assistant's turn")
        ends = {*between, *([] if between[0] in tail else self._tokens(tail)[:1])}
        is_closed = bool(ends & set(tail))  # if not, a turn ends with the next one's first token
        usual = "".join(header)
        headers, pauses = {usual}, set()

        # A template may refuse or leave out any of these kinds of message.
        with contextlib.suppress(ConversationError):
            called = self._gaps("user", "call")[-1]
            *_, awaiting, resumed, _ = self._gaps("user", "call", "tool", ASSISTANT)
            if not ends & set(awaiting):
                following = self._tokens(awaiting[len(_shared(awaiting, called)) :])[:1]
                ends.update(self._tokens(called)[-1:] if is_closed else following)
            if usual not in "".join(resumed):
                again = self._gaps("user", "call", "tool", "call")[-2]
                headers.update(["".join(resumed), "".join(_shared(resumed, again))])
        with contextlib.suppress(ConversationError):
            thought = "".join(self._gaps("user", "reasoning", "its answer")[2])
            if usual in thought:
                pauses.update(self._tokens(self._atoms(thought.partition(usual)[0]))[-1:])
        with contextlib.suppress(ConversationError):
            if not is_closed:
                ends.update(self._tokens(self._gaps("user", ASSISTANT, "system")[2])[:1])
        return Markers(frozenset(headers - {""}), frozenset(ends), tuple(pauses))

    def _header(self, openings: list[Atoms], answered: Atoms) -> Atoms:
        """What precedes the assistant's words whatever it says, less the end of the question."""
        asked, prompted = self._gaps("user")[-1], self._gaps("user", prompt=True)[-1]
        if prompted != asked:
            openings.append(prompted)
        for kinds in (["reasoning", "its answer"], ["call"]):
            with contextlib.suppress(ConversationError):
                openings.append(self._gaps("user", *kinds)[1])
        opening = _shared(*openings)
        # The user's turn may end as the assistant's does. And some templates have no header for
        # the assistant, who speaks as soon as the user's turn ends.
        common_end = self._tokens(_shared(opening, answered))[:1]
        for skipped in (
            len(_shared(opening, asked)),
            *(opening.index(t) + 1 for t in common_end),
            0,
        ):
            if "".join(opening[skipped:]).strip():
                return opening[skipped:]
        raise ConversationError("nothing stands between a question and its answer")

    def _tokens(self, atoms: Atoms) -> Atoms:
        return [atom for atom in atoms if self._is_token(atom)]

    def _gaps(self, *kinds: str, prompt: bool = False) -> list[Atoms]:
        """The template's own text before each message of these kinds, and after the last.

        "reasoning" and "its answer" are two places in one message.
        """
        messages = [self._message(*given) for given in enumerate(kinds) if given[1] != "its answer"]
        text = self._template.render(Conversation(messages), prompt)
        places: dict[int, list[re.Match[str]]] = {}
        for found in MARK.finditer(text):
            places.setdefault(int(found[1]), []).append(found)
        if list(places) != list(range(len(kinds))):
            raise ConversationError("it leaves out a message, or changes their order")
        starts = [0, *(found[-1].end() for found in places.values())]
        stops = [*(found[0].start() for found in places.values()), len(text)]
        return [self._atoms(text[start:stop]) for start, stop in zip(starts, stops, strict=True)]

    def _message(self, number: int, kind: str) -> Message:
        said = {"call": "", "reasoning": mark(number + 1)}.get(kind, mark(number))
        content = [{"type": "text", "text": said}] if self._in_parts else said
        if kind == "call":
            arguments = {"x": mark(number)}
            function = {"name": "f", "arguments": self._spell_arguments(arguments)}
            call = {"id": _CALL_ID, "type": "function", "function": function}
            return {"role": ASSISTANT, "content": content, "tool_calls": [call]}
        if kind == "reasoning":
            thought = dict.fromkeys(["thinking", "reasoning_content"], mark(number))
            return {"role": ASSISTANT, "content": content, **thought}
        extra = {"name": "f", "tool_call_id": _CALL_ID} if kind == "tool" else {}
        return {"role": kind, "content": content, **extra}


def _shared(*texts: Sequence[str]) -> Atoms:
    """The atoms that all of `texts` begin with."""
    size = min(map(len, texts))
    differing = (i for i in range(size) if len({text[i] for text in texts}) > 1)
    return list(texts[0][: next(differing, size)])
