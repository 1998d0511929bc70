"""Spell a conversation in the way that one template needs.

Templates disagree on what a message looks like, and most print the wrong form without complaint:
a Python list for parts, an escaped string for arguments, `None` for no content. So each form is
tried on a made-up conversation, and the first that comes out right is used for every row.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from tokenmill.errors import ConversationError
from tokenmill.tokenizer.chat.conversation import (
    ASSISTANT,
    REASONING,
    TOOL,
    USER,
    Conversation,
    Message,
)
from tokenmill.tokenizer.chat.messages import REASONING_FIELDS
from tokenmill.tokenizer.chat.template import ChatTemplate

CALL_ID, FUNCTION = "123456789", "Qzfunction"  # Mistral's templates demand ids of nine characters
_PARAMETERS = {"type": "object", "properties": {"x": {"type": "string", "description": "X"}}}
_SCHEMA = {"name": FUNCTION, "description": "F", "parameters": _PARAMETERS | {"required": ["x"]}}
TOOLS = [{"type": "function", "function": _SCHEMA}]


@dataclass(frozen=True)
class Dialect:
    template: ChatTemplate
    in_parts: bool = False  # content is a list of parts, as templates for images take it
    needs_tools: bool = False  # `tools` is a list even if there are none
    no_content: str | None = ""  # the content of a message that only calls tools
    json_arguments: bool = False  # a call's arguments are a JSON string
    needs_ids: bool = False  # every call and result has an id
    short_ids: bool = False  # each id has nine characters
    reasoning_part: bool = False  # reasoning is a part of the content, as Mistral has it
    wraps_tools: bool = False  # a tool's schema must lie under the key `function`

    def render(self, conversation: Conversation, prompt: bool = False) -> str:
        """Run the template. With `prompt`, the text ends in what makes a model begin its answer."""
        messages, tools = conversation.messages, conversation.tools
        if self.needs_ids or self.short_ids:
            messages = list(_with_ids(messages, self.short_ids))
        messages = [m if len(m) == 2 and not self.in_parts else self._spelled(m) for m in messages]
        if tools and self.wraps_tools:
            tools = [t if "function" in t else {"type": "function", "function": t} for t in tools]
        if tools is None and self.needs_tools:
            tools = []
        return self.template.render(messages, tools, conversation.variables, prompt)

    def _spelled(self, given: Message) -> Message:
        message = dict(given)
        if REASONING in message:
            message |= dict.fromkeys(REASONING_FIELDS, message[REASONING])
        text = {"type": "text", "text": message["content"]}
        if self.reasoning_part and REASONING in message:
            message["content"] = [{"type": "thinking", "thinking": message[REASONING]}, text]
        elif self.in_parts:
            message["content"] = [text]
        elif "tool_calls" in message:
            message["content"] = message["content"] or self.no_content
        if self.json_arguments and "tool_calls" in message:
            message["tool_calls"] = list(map(_with_json_arguments, message["tool_calls"]))
        return message

    def shows(self, conversation: Conversation, wanted: str, unwanted: Iterable[str] = ()) -> bool:
        try:
            text = self.render(conversation)
        except ConversationError:
            return False
        return wanted in text and not any(each in text for each in unwanted)


def learn_dialect(template: ChatTemplate) -> Dialect:
    """Find the forms that `template` takes. Where none works, rows fail with their own cause."""
    question, answer = (
        {"role": USER, "content": "Qzasked"},
        {"role": ASSISTANT, "content": "Qzsaid"},
    )
    forms = [Dialect(template, parts, tools) for parts, tools in product((False, True), repeat=2)]
    plain = Conversation([question, answer])
    dialect = next((form for form in forms if form.shows(plain, "Qzsaid", ["'Qzsaid'"])), forms[0])

    def calling(link: str | None) -> Conversation:
        return Conversation([question, call_message("Qzvalue", link)], TOOLS)

    mangled = ("{'x'", '\\"x\\"')  # a Python dict, and JSON that was encoded twice
    for as_json, no_content in product((False, True), ("", None)):
        form = replace(dialect, json_arguments=as_json, no_content=no_content)
        if form.shows(calling(CALL_ID), "Qzvalue", mangled):
            takes_none, takes_any = (form.shows(calling(link), "") for link in (None, "call_1"))
            dialect = replace(form, needs_ids=not takes_none, short_ids=not takes_any)
            break
    thinking = Conversation([question, answer | {REASONING: "Qzthought"}])
    if not dialect.shows(thinking, "Qzthought"):
        form = replace(dialect, reasoning_part=True)
        if form.shows(thinking, "Qzthought", ["'Qzthought'", '"Qzthought"']):
            dialect = form
    wrapped, flat = (replace(plain, tools=tools) for tools in (TOOLS, [_SCHEMA]))
    wraps = dialect.shows(wrapped, FUNCTION) and not dialect.shows(flat, FUNCTION)
    return replace(dialect, wraps_tools=wraps)


def call_message(value: str, link: str | None = CALL_ID) -> Message:
    """Make up a message that calls the function in `TOOLS` with `value`."""
    function = {"name": FUNCTION, "arguments": {"x": value}}
    call: Message = {"type": "function", "function": function}
    if link:
        call["id"] = link
    return {"role": ASSISTANT, "content": "", "tool_calls": [call]}


def _with_json_arguments(call: Message) -> Message:
    arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False, default=str)
    return call | {"function": call["function"] | {"arguments": arguments}}


def _with_ids(messages: list[Message], short: bool) -> Iterator[Message]:
    """Number each call that lacks a usable id. A result with no id answers the oldest open call."""
    waiting: dict[Any, str] = {}
    count = 0
    for message in messages:
        if "tool_calls" in message:
            calls, waiting = [], {}
            for call in message["tool_calls"]:
                count += 1
                link = str(call.get("id", count))
                is_usable = len(link) == 9 and link.isalnum() if short else "id" in call
                waiting[link] = link if is_usable else f"call{count:05}"
                calls.append(call | {"id": waiting[link]})
            message = message | {"tool_calls": calls}
        elif message["role"] == TOOL:
            link = str(message.get("tool_call_id", next(iter(waiting), "")))
            message = message | {"tool_call_id": waiting.pop(link, link)}
        yield message
