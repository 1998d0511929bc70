"""Read one message, as OpenAI, Anthropic, Gemini, ShareGPT or LLaMA-Factory store it.

Each field is understood here, read by the template, or refused by name.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from tokenmill.errors import ConversationError
from tokenmill.tokenizer.chat.conversation import (
    ASSISTANT,
    REASONING,
    SYSTEM,
    TOOL,
    USER,
    Message,
    Vocabulary,
    refuse_dropped,
)

REASONING_FIELDS = (REASONING, "thinking", "reasoning", "thought", "tool_plan")

_CALL = "function_call"  # as a role, it is the assistant's, and the content is the call as JSON
# An unknown role might be the assistant under another name, which would then go untrained.
_ROLES = {
    **dict.fromkeys((SYSTEM, "developer"), SYSTEM),
    **dict.fromkeys((USER, "human"), USER),
    **dict.fromkeys((ASSISTANT, "gpt", "model", "bot", "chatbot", "ai"), ASSISTANT),
    **dict.fromkeys((_CALL, "tool_call"), _CALL),
    **dict.fromkeys((TOOL, "function", "ipython", "environment", "observation"), TOOL),
    **dict.fromkeys(("function_response", "tool_response", "tool_result", "tool_results"), TOOL),
}
_TEMPLATE_ROLES = ("developer", "function", "ipython", "environment")  # kept if a template has them
# Fields that say whether a message is trained on, each with the value that means yes.
_WEIGHTS = {"masked": 0} | dict.fromkeys(
    ("weight", "train", "training", "trainable", "loss", "loss_weight", "loss_mask"), 1
)
_IDS = ("id", "tool_call_id")  # these only link messages, so a template may leave them out
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")


def from_json(value: Any) -> Any:
    """Parse a string that holds JSON. Any other value is returned as it is."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def without_nulls(value: Any, but: Collection[str] = ()) -> Any:
    """Drop null fields at any depth. Arrow gives each object every field that any other has."""
    if isinstance(value, Mapping):
        return {k: without_nulls(v, but) for k, v in value.items() if v is not None or k in but}
    return [without_nulls(item, but) for item in value] if isinstance(value, list) else value


def is_empty(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str | list | dict) and not value)


@dataclass(frozen=True)
class MessageParser:
    template: Vocabulary
    allow_dropped: Collection[str]

    def parse(self, number: int, given: object, padded: bool) -> tuple[list[Message], bool]:
        """Return the messages that `given` stands for, and whether they are trained on.

        There are several only if it holds tools' results as parts. `padded` says that the nulls in
        a call's arguments are Arrow's.
        """
        where = f"message {number}"
        fields = _filled(given) if isinstance(given, Mapping) else {}
        role = self._role(where, fields, given)
        keys = [key for key in ("content", "value", "parts", "refusal") if key in fields]
        content = fields.pop(keys[0]) if keys else ""
        calls = _listed(from_json(fields.pop("tool_calls", []))) + _listed(fields.pop(_CALL, []))
        if role == _CALL:
            role, calls, content = ASSISTANT, calls + _listed(from_json(content)), ""
        thoughts = [fields.pop(name) for name in REASONING_FIELDS if name in fields]
        thoughts = [text for i, text in enumerate(thoughts) if text not in thoughts[:i]]
        results: list[Message] = []
        if _ROLES[role] == TOOL and not isinstance(content, str) and not _is_parts(content):
            content = _as_text(without_nulls(content) if padded else content)
        elif not isinstance(content, str):
            content = self._join_parts(where, content, thoughts, calls, results)

        message: Message = {"role": role, "content": content}
        if (thoughts or calls) and role != ASSISTANT:
            raise ConversationError(f"{where} has reasoning or tool calls, but is the {role}'s")
        if not all(isinstance(text, str) for text in thoughts):
            raise ConversationError(f"the reasoning of {where} is not text: {thoughts!r:.60}")
        if thoughts:
            message[REASONING] = "\n\n".join(thoughts)
        if calls:
            message["tool_calls"] = [self._call(where, call, padded) for call in calls]
        is_trained = self._is_trained(where, role, fields)
        known = (*_IDS, "name") if _ROLES[role] == TOOL else _IDS
        unread = [key for key in fields if key not in known and key not in self.template.names]
        self._refuse_unread(where, unread)
        message |= without_nulls(fields)
        return [*results, message] if content or not results else results, is_trained

    def _role(self, where: str, fields: Message, given: object) -> str:
        key = "role" if "role" in fields else "from"
        if key not in fields:
            raise ConversationError(f"{where} has neither `role` nor `from`: {given!r:.60}")
        spelled = fields.pop(key)
        if (role := str(spelled).strip().lower()) not in _ROLES:
            raise ConversationError(
                f"{where} has the role {spelled!r:.40}, which is none of {', '.join(_ROLES)}"
            )
        return role if role in _TEMPLATE_ROLES and role in self.template.roles else _ROLES[role]

    def _is_trained(self, where: str, role: str, fields: Message) -> bool:
        """Take the weights out of `fields`. Only the assistant's messages can be trained on."""
        is_trained = role == ASSISTANT
        for name in [name for name in fields if name in _WEIGHTS]:
            given = fields.pop(name)
            if (value := from_json(given)) not in (0, 1):
                cause = f"{where} has `{name}` {given!r:.40}, and a mask holds only 0 and 1"
                refuse_dropped(self.allow_dropped, [name], cause)
            elif value != _WEIGHTS[name]:
                is_trained = False
            elif role != ASSISTANT:
                cause = f"`{name}` asks to train on {where}, which is not the assistant's"
                refuse_dropped(self.allow_dropped, [name], cause)
        return is_trained

    def _join_parts(
        self, where: str, parts: Any, thoughts: list[Any], calls: list[Any], results: list[Message]
    ) -> str:
        """Return the text of a list of parts, and add the other kinds of part to the lists."""
        texts = []
        for given in _listed(parts):
            part = _filled(given) if isinstance(given, Mapping) else {"text": given}
            kind = part.pop("type", "text")
            part.pop("cache_control", None)  # a hint to a server, which says nothing
            if kind in ("tool_call", "tool_use"):
                calls += _listed(from_json(part.pop("value"))) if "value" in part else [part]
                continue
            key = next((key for key in (kind, "text", "value", "content") if key in part), "")
            said = part.pop(key, "")
            if kind == "tool_result":
                said = self._join_parts(where, said, thoughts, calls, results)
                link = {"tool_call_id": part.pop("tool_use_id")} if "tool_use_id" in part else {}
                results.append({"role": TOOL, "content": said, **link})
            elif kind in REASONING_FIELDS:
                part.pop("signature", None)  # a server's seal on the reasoning
                thoughts += [said] if said else []
            elif kind in _TEXT_PARTS and isinstance(said, str) and (key or not part):
                texts.append(said)
            else:
                raise ConversationError(f"the content of {where} is not text: {given!r:.60}")
            self._refuse_unread(f"a part of {where}", list(part))
        return "".join(texts)

    def _call(self, where: str, given: Any, padded: bool) -> Message:
        call = _filled(given) if isinstance(given := from_json(given), Mapping) else {}
        inner = from_json(call.pop("function", None))
        function = _filled(inner) if isinstance(inner, Mapping) else call
        if not isinstance(name := function.pop("name", None), str):
            raise ConversationError(f"a tool call of {where} has no name: {given!r:.60}")
        key = next((key for key in ("arguments", "parameters", "input") if key in function), "")
        stored = function.pop(key, {})
        arguments = without_nulls(stored) if padded else stored
        if not isinstance(arguments := from_json(from_json(arguments)), dict):
            raise ConversationError(
                f"the arguments of a tool call of {where} are not a JSON object: {stored!r:.60}"
            )
        unread = sorted({*call, *function} - {"id", "type", "index"})
        self._refuse_unread(f"a tool call of {where}", unread)
        link = {"id": call["id"]} if "id" in call else {}
        return {**link, "type": "function", "function": {"name": name, "arguments": arguments}}

    def _refuse_unread(self, where: str, fields: list[str]) -> None:
        if fields:
            listed = ", ".join(f"`{name}`" for name in fields)
            cause = f"{where} has {listed}, which neither tokenmill nor the chat template reads"
            refuse_dropped(self.allow_dropped, fields, cause)


def _filled(fields: Mapping[str, Any]) -> Message:
    return {key: value for key, value in fields.items() if not is_empty(value)}


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _is_parts(content: Any) -> bool:
    return isinstance(content, list) and all(
        isinstance(part, Mapping) and part.get("type") in (*_TEXT_PARTS, "image", "image_url")
        for part in content
    )


def _as_text(result: Any) -> str:
    return json.dumps(result, ensure_ascii=False, default=str)
