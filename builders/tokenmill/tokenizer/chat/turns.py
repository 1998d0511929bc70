"""Render a conversation, and find the assistant's turns in the text.

A turn runs from a header to the next end token. Three checks make that more than a guess:

- A message may itself spell a header or a special token. Those are hidden before rendering, so
  that each one which is found is the template's own.
- Each shape of conversation (its roles, and which fields they fill) is rendered once with marks for
  contents. That shows whose each turn is, and any field that the template never prints.
- `coverage` then finds each row's own words in its text.
"""

import re
from bisect import bisect_right
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from tokenmill.errors import ConversationError
from tokenmill.tokenizer.chat.conversation import (
    ASSISTANT,
    REASONING,
    Conversation,
    Message,
    refuse_dropped,
)
from tokenmill.tokenizer.chat.coverage import Span, check_coverage, refuse_left_out
from tokenmill.tokenizer.chat.dialect import learn_dialect
from tokenmill.tokenizer.chat.markers import MARK, alternatives, learn_markers, mark
from tokenmill.tokenizer.chat.template import ChatTemplate

_VEIL = "\U0002a6d6"  # stands in for one character; a letter, which no template strips or escapes
_MESSAGES_REMEMBERED = 200_000  # in the shapes that have been proved

Turn = tuple[int, int, bool]  # a start, a stop, and whether an end token closes it
Owners = list[tuple[int, ...]]  # for each turn, the indices of the messages that it holds


@dataclass(frozen=True)
class Rendered:
    text: str
    turns: list[Span]  # those that are trained on, in characters
    spelled: list[int]  # where a message spells out a special token, which is to stay text


class TurnFinder:
    """`as_text` are the special tokens that stay text when a message spells them."""

    def __init__(
        self,
        template: ChatTemplate,
        added_tokens: Collection[str],
        as_text: Collection[str],
        allow_dropped: Collection[str] = (),
    ) -> None:
        self._dialect, self._allowed = learn_dialect(template), allow_dropped
        self._markers = markers = learn_markers(self._dialect, added_tokens)
        self._marker = re.compile(alternatives(markers.headers | markers.ends | markers.openers))
        self._special = re.compile(alternatives(as_text))
        # A header's whitespace may be the template's, next to a message that spells the rest.
        headers = {header.strip() for header in markers.headers}
        self._hidden = re.compile(
            alternatives({*headers, *markers.ends, *markers.openers, *as_text})
        )
        self._owners: dict[object, Owners] = {}
        self._remembered = 0

    def render(self, conversation: Conversation) -> Rendered:
        text = searched = self._dialect.render(conversation)
        spelled = []
        if self._hidden.search("\0".join(conversation.strings())):
            searched = self._dialect.render(conversation.with_strings(self._veiled))
            veils = [found.start() for found in re.finditer(_VEIL, searched)]
            _check_veiling(text, searched, veils)
            spelled = [at for at in veils if self._special.match(text, at)]
        turns, owners = self._turns(searched), self._owners_by_shape(conversation)
        if len(turns) != len(owners):
            raise ConversationError(
                "the chat template lays it out unlike others with the same roles, so the "
                "assistant's turns cannot be told"
            )
        answers: dict[int, Span] = {}
        trained, unclosed = [], []
        for (start, stop, is_closed), held in zip(turns, owners, strict=True):
            for index in held:
                answers[index] = (answers[index][0] if index in answers else start, stop)
            if _is_trained(held, conversation.context):
                trained.append((start, stop))
                if not is_closed:
                    calls = "tool_calls" in conversation.messages[held[-1]]
                    unclosed.append((stop, self._markers.call_end if calls else self._markers.end))
        check_coverage(conversation, text, answers, self._allowed)
        if not trained:
            raise ConversationError("the chat template leaves out every answer that is trained on")
        rendered = Rendered(text, trained, spelled)
        return _with_end_tokens(rendered, unclosed) if unclosed else rendered

    def _veiled(self, text: str) -> str:
        while self._hidden.search(text):  # one may begin inside another
            text = self._hidden.sub(lambda found: _VEIL + found[0][1:], text)
        return text

    def _turns(self, text: str) -> list[Turn]:
        """Find what follows each of the assistant's headers, even one that is for no message."""
        markers, turns, start = self._markers, [], None
        for found in self._marker.finditer(text):
            if found[0] in markers.ends:
                if start is not None:
                    turns.append((start, found.end(), True))
                start = None
                continue
            if start is not None:
                if text.endswith(markers.pauses, start, found.start()):
                    turns.append((start, found.start(), True))
                elif markers.openers:
                    turns.append((start, found.start(), False))
            start = found.end() if found[0] in markers.headers else None
        if start is not None:
            turns.append((start, len(text), False))
        return turns

    def _owners_by_shape(self, conversation: Conversation) -> Owners:
        settings = [
            (k, v if isinstance(v, int) else bool(v)) for k, v in conversation.variables.items()
        ]
        shape = (bool(conversation.tools), *settings, *map(_shape, conversation.messages))
        if (owners := self._owners.get(shape)) is None:
            if self._remembered > _MESSAGES_REMEMBERED:
                self._owners, self._remembered = {}, 0
            owners = self._owners[shape] = self._prove(conversation)
            self._remembered += len(shape)
        return owners

    def _prove(self, conversation: Conversation) -> Owners:
        """Find the turns of a copy that has marks for contents, and check whose marks they hold."""
        veiled = conversation.with_strings(lambda text: self._veiled(MARK.sub("x", text)))
        fields: list[tuple[int, str]] = []  # for each mark, its message and what it stands for
        messages = [_marked(message, i, fields) for i, message in enumerate(veiled.messages)]
        tools = veiled.tools and [_marked_tool(tool, fields) for tool in veiled.tools]
        text = self._dialect.render(replace(veiled, messages=messages, tools=tools))
        turns = self._turns(text)
        starts = [start for start, _, _ in turns]
        inside: dict[int, list[int]] = {}  # the turns that hold each mark
        outside = set()
        for found in MARK.finditer(text):
            turn = bisect_right(starts, found.start()) - 1
            if turn >= 0 and found.start() < turns[turn][1]:
                inside.setdefault(int(found[1]), []).append(turn)
            else:
                outside.add(int(found[1]))

        owners: list[dict[int, None]] = [{} for _ in turns]
        last = max(i for i, message in enumerate(messages) if message["role"] == ASSISTANT)
        for number, (index, part) in enumerate(fields):
            message = messages[index]
            is_answer = index >= 0 and message["role"] == ASSISTANT
            if number not in inside and number not in outside:
                if part == "tools":
                    refuse_dropped(self._allowed, [part], "the chat template leaves out the tools")
                elif part != "reasoning" or index == last:
                    refuse_left_out(self._allowed, part, message, index)
            elif part in ("name", "tools"):
                continue  # a header may hold a name
            # A tool's result may repeat the name of the function that was called.
            elif (number in inside) != is_answer or (
                is_answer and number in outside and part != "tool_calls"
            ):
                raise ConversationError(
                    f"the chat template does not show whose turn message {index + 1} is"
                )
            else:
                for turn in inside.get(number, ()):
                    owners[turn][index] = None
        return [tuple(held) for held in owners]


def _is_trained(held: tuple[int, ...], context: Collection[int]) -> bool:
    if not context or not held:
        return bool(held)
    if len({index in context for index in held}) > 1:
        raise ConversationError(
            f"the chat template makes one turn of messages {held[0] + 1} to {held[-1] + 1}, "
            "and only some of them are to be trained on"
        )
    return held[0] not in context


def _with_end_tokens(rendered: Rendered, ends: list[tuple[int, str]]) -> Rendered:
    """Insert a token at each place in `ends`. A model that never sees one never learns to stop."""
    places, shifts, pieces = [0], [0], []
    for place, token in ends:
        pieces += [rendered.text[places[-1] : place], token]
        places.append(place)
        shifts.append(shifts[-1] + len(token))

    def moved(place: int) -> int:
        return place + shifts[bisect_right(places, place) - 1]

    return Rendered(
        "".join([*pieces, rendered.text[places[-1] :]]),
        [(moved(start - 1) + 1 if start else 0, moved(stop)) for start, stop in rendered.turns],
        list(map(moved, rendered.spelled)),
    )


def _check_veiling(text: str, veiled: str, veils: list[int]) -> None:
    restored = list(veiled)
    for at in veils:
        restored[at] = text[at : at + 1]
    if "".join(restored) != text:
        raise ConversationError(
            "a message spells out a special token or a header that the chat template acts on",
            "If it is meant as a token, pass it to --allow-special",
        )


def _shape(message: Message) -> object:
    """Sum up what a template may branch on: it tells empty, blank and other content apart."""
    content = message["content"]
    filling = "blank" if content.isspace() else bool(content)
    if len(message) == 2:
        return message["role"], filling
    return message["role"], filling, len(message.get("tool_calls", ())), *message


def _new_mark(fields: list[tuple[int, str]], index: int, part: str) -> str:
    fields.append((index, part))
    return mark(len(fields) - 1)


def _marked(message: Message, index: int, fields: list[tuple[int, str]]) -> Message:
    """Copy a message with a mark for each thing that it says, and list those in `fields`."""
    marked, is_answer = dict(message), message["role"] == ASSISTANT
    if message["content"].strip() or (is_answer and "tool_calls" not in message):
        marked["content"] = _new_mark(fields, index, "content")
    if REASONING in message:
        marked[REASONING] = _new_mark(fields, index, "reasoning")
    if "name" in message and message["role"] in ("system", "user", ASSISTANT):
        marked["name"] = _new_mark(fields, index, "name")
    if "tool_calls" in message:
        marked["tool_calls"] = [
            call | {"function": call["function"] | {"name": _new_mark(fields, index, "tool_calls")}}
            for call in message["tool_calls"]
        ]
    return marked


def _marked_tool(tool: dict[str, Any], fields: list[tuple[int, str]]) -> dict[str, Any]:
    if isinstance(tool.get("function"), dict):
        return tool | {"function": _marked_tool(tool["function"], fields)}
    return tool | {"name": _new_mark(fields, -1, "tools")} if "name" in tool else tool
