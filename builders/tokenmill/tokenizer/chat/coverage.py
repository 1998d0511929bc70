"""Check, after rendering, that everything which a row says is in its text.

A template is a program, and may cut or drop a message because of what it holds. Each answer is
sought in its own turns, and any other message between the answers around it, so the cost is linear.
Templates may trim text, escape it as JSON, and move the tags around reasoning.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping

from tokenmill.tokenizer.chat.conversation import (
    ASSISTANT,
    REASONING,
    Conversation,
    Message,
    leaves,
    refuse_dropped,
)

Span = tuple[int, int]

_END_OF_THOUGHT = re.compile(r"</(?:\w+:)?think(?:ing)?>|\[/THINK\]|\[BEGIN FINAL RESPONSE\]")
# What templates take out of a message and act on: those tags, and switches such as /no_think.
_DIRECTIVE = re.compile(
    rf"{_END_OF_THOUGHT.pattern}|<(?:\w+:)?think(?:ing)?>|\[THINK\]|/(?:no_?)?think\b"
)


def check_coverage(
    conversation: Conversation, text: str, answers: Mapping[int, Span], allowed: Collection[str]
) -> None:
    """Raise an error for the first thing that `text` lacks. `answers` are by message, in order."""
    messages, following = conversation.messages, iter(answers.values())
    last = max(answers, default=-1)
    gap_start, (gap_stop, _) = 0, next(following, (len(text), 0))
    for index, message in enumerate(messages):
        if index in answers:
            start, stop = answers[index]
            gap_start, (gap_stop, _) = stop, next(following, (len(text), 0))
            if len(message) > 2 or text.find(message["content"], start, stop) < 0:
                for name, said in _parts_of_answer(message, index == last):
                    if not _holds(text, said, start, stop):
                        refuse_left_out(allowed, name, message, index)
        elif message["role"] not in allowed and not (
            _holds(text, message["content"], gap_start, gap_stop)
            or _holds(text, message["content"], 0, len(text))  # a system message may be moved
        ):
            refuse_left_out(allowed, "content", message, index)


def refuse_left_out(allowed: Collection[str], part: str, message: Message, index: int) -> None:
    """Raise the error for a part of a message that the template leaves out, unless allowed."""
    role = message["role"]
    cause = (
        f"the chat template leaves out the {part.replace('_', ' ')} of message {index + 1} "
        f"({role}), or some of it"
    )
    refuse_dropped(allowed, [role if part == "content" else part], cause)


def _parts_of_answer(message: Message, is_last: bool) -> Iterator[tuple[str, str]]:
    """Yield what an answer must show. Templates strip the reasoning of earlier ones by design."""
    assert message["role"] == ASSISTANT
    *thoughts, content = _END_OF_THOUGHT.split(message["content"])
    yield "content", content
    if is_last:
        yield from (("reasoning", said) for said in [*thoughts, message.get(REASONING, "")])
    for call in message.get("tool_calls", ()):
        function = call["function"]
        yield from (
            ("tool_calls", said) for said in leaves([function["name"], function["arguments"]])
        )


def _holds(text: str, said: str, start: int, stop: int) -> bool:
    if text.find(said.strip(), start, stop) >= 0:
        return True
    return all(
        any(text.find(form, start, stop) >= 0 for form in _spellings(piece.strip()))
        for piece in _DIRECTIVE.split(said)
    )


def _spellings(said: str) -> Iterator[str]:
    yield said
    yield json.dumps(said, ensure_ascii=False)[1:-1]
    yield json.dumps(said)[1:-1]
    yield repr(said)[1:-1]  # in templates that write calls as Python
