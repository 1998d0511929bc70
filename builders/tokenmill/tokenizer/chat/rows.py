"""Make a conversation of a row: its messages, or its prompt and completion, and other fields."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tokenmill.chat_fields import (
    KWARGS,
    MEDIA_FIELDS,
    ONLY_LAST,
    PROMPT_FIELDS,
    SYSTEM_FIELDS,
    VERDICT_FIELDS,
    WEIGHT_FIELDS,
)
from tokenmill.errors import ConversationError
from tokenmill.tokenizer.chat.conversation import (
    ASSISTANT,
    SYSTEM,
    USER,
    Conversation,
    Message,
    Vocabulary,
    refuse_dropped,
)
from tokenmill.tokenizer.chat.messages import MessageParser, from_json, is_empty, without_nulls

_PLAIN_ROLES = (SYSTEM, USER, ASSISTANT)
_SET_BY_US = ("messages", "tools", "add_generation_prompt", "strftime_now")


class RowParser:
    """Reads rows for one template. `joint` goes between the strings of a prompt."""

    def __init__(
        self, template: Vocabulary, allow_dropped: Collection[str] = (), joint: str = "\n\n"
    ) -> None:
        self._names, self._allowed, self._joint = template.names, allow_dropped, joint
        self._parser = MessageParser(template, allow_dropped)

    def parse(
        self, content: object, prompts: Sequence[object], row: Mapping[str, Any], padded: bool
    ) -> Conversation:
        """Read `content` as the messages, or as the completion if there are `prompts`.

        `row` holds its other `ROW_FIELDS`. `padded` says that the row came through Arrow.
        """
        row = {name: value for name, value in row.items() if not is_empty(value)}
        asked = self._prompt(prompts, row) if prompts else []
        said = _turns(content, ASSISTANT) if prompts else _as_list(content, "the messages", row)
        is_json = isinstance(content[0] if isinstance(content, list) and content else content, str)
        if prompts and len(said) > 1:
            asked, said = _asked_once(asked, said)
        only_last = _flag(row.get(ONLY_LAST)) == 1
        messages, context = self._messages(asked, said, padded and not is_json, only_last)
        if not row:
            return Conversation(messages, context=context)
        if not prompts and "prompt" in row and not _holds_prompt(messages, said, row["prompt"]):
            raise _prompt_is_apart()
        self._refuse_unwanted(row)
        if media := [name for name in MEDIA_FIELDS if name in row]:
            cause = f"the row has `{media[0]}`, and only text is supported"
            refuse_dropped(self._allowed, media, cause)
        if not prompts and "history" in row:
            cause = "the row has a `history`, which only --prompt and --completion read"
            refuse_dropped(self._allowed, ["history"], cause)
        for name in SYSTEM_FIELDS:
            if name in row:
                value = row[name]
                has_parts = isinstance(value, Mapping) and "parts" in value  # as Gemini's has
                given = {**(value if has_parts else {"content": value}), "role": SYSTEM}
                (system,), _ = self._parser.parse(0, given, padded)
                if messages[0]["content"] != system["content"] or messages[0]["role"] == USER:
                    messages, context = [system, *messages], {index + 1 for index in context}
        return Conversation(messages, _tools(row, padded), self._variables(row), context)

    def _refuse_unwanted(self, row: Mapping[str, Any]) -> None:
        """Refuse a row that says, beside its messages, that some answer is not to be trained on."""
        for name in VERDICT_FIELDS:
            if _flag(row.get(name)) is False:  # 0 may be a class
                cause = f"the row's `{name}` is false, which marks its answer as a bad one"
                refuse_dropped(self._allowed, [name], cause)
        for name in WEIGHT_FIELDS:
            weight = _flag(row.get(name, 1))
            if any(one != 1 for one in (weight if isinstance(weight, list) else [weight])):
                cause = f"the row has `{name}` {weight!r:.40}, and only a message's weight is read"
                refuse_dropped(self._allowed, [name], cause)

    def _messages(
        self, asked: list[Any], said: list[Any], padded: bool, only_last: bool
    ) -> tuple[list[Message], set[int]]:
        """Parse the messages, and note the answers that are only context, as a prompt's are."""
        messages: list[Message] = []
        context: set[int] = set()
        answers = []
        for number, given in enumerate(asked + said, 1):
            if _is_plain(given):
                messages.append(given)
                is_trained = True
            else:
                # Only Arrow gives a user a null for tool calls, and it may have written this JSON.
                padded |= _is_padded(given)
                parsed, is_trained = self._parser.parse(number, given, padded)
                messages += parsed
            if messages[-1]["role"] == ASSISTANT:
                answers.append(len(messages) - 1)
                if number <= len(asked) or not is_trained:
                    context.add(len(messages) - 1)
        if only_last:
            context.update(answers[:-1])
        if len(answers) == len(context):
            which = "every answer is only context" if answers else "no message is the assistant's"
            raise ConversationError(f"{which}, so nothing would be trained on")
        return messages, context

    def _prompt(self, prompts: Sequence[object], row: Mapping[str, Any]) -> list[Any]:
        """List the messages before the completion: Alpaca's `history`, then the prompt's fields."""
        for name in PROMPT_FIELDS:
            if name in row and name not in self._allowed:
                raise ConversationError(
                    f"the row's `{name}` would be left out of its prompt",
                    f"Add --prompt {name}, or pass --allow-dropped {name}",
                )
        asked = []
        for pair in _as_list(row.get("history", []), "the turns in `history`"):
            is_pair = isinstance(pair, list | tuple) and len(pair) == 2
            asked += [*_turns(pair[0], USER), *_turns(pair[1], ASSISTANT)] if is_pair else [pair]
        follows_text = False
        for value in prompts:
            if is_empty(value):
                continue
            turns = _turns(value, USER)
            is_text = isinstance(value, str) and turns == [{"role": USER, "content": value}]
            if is_text and follows_text:
                asked[-1]["content"] += f"{self._joint}{value}"
            else:
                asked += turns
            follows_text = is_text
        if not asked:
            raise ConversationError("its prompt is empty")
        return asked

    def _variables(self, row: Mapping[str, Any]) -> dict[str, Any]:
        given = from_json(row.get(KWARGS, {}))
        if not isinstance(given, Mapping):
            raise ConversationError(f"`{KWARGS}` is not an object, but {given!r:.60}")
        variables: dict[str, Any] = without_nulls(given)
        if "documents" in row:
            variables["documents"] = without_nulls(from_json(row["documents"]))
        unread = [name for name in variables if name not in self._names or name in _SET_BY_US]
        if lost := [name for name in unread if not is_empty(variables[name])]:
            cause = f"the row sets {', '.join(lost)}, which the chat template does not take"
            refuse_dropped(self._allowed, lost, cause)
        return {name: value for name, value in variables.items() if name not in unread}


def _flag(value: Any) -> Any:
    """Read a flag or a number, which in CSV is text such as `False`."""
    return from_json(value.lower()) if isinstance(value, str) else value


def _asked_once(asked: list[Any], said: list[Any]) -> tuple[list[Any], list[Any]]:
    """Divide a completion that repeats its prompt, as `chosen` does in many preference sets."""
    for start in (0, 1) if said[0].get("role") == SYSTEM else (0,):
        end = start + len(asked)
        if end < len(said) and without_nulls(said[start:end]) == without_nulls(asked):
            return said[:end], said[end:]
    return asked, said


def _is_plain(given: Any) -> bool:
    return (
        type(given) is dict
        and len(given) == 2
        and type(given.get("content")) is str
        and given.get("role") in _PLAIN_ROLES
    )


def _is_padded(given: Any) -> bool:
    return (
        isinstance(given, Mapping)
        and given.get("role") in (USER, "human")
        and given.get("tool_calls", ()) is None
    )


def _as_list(value: object, what: str, row: Collection[str] = ()) -> list[Any]:
    parsed = from_json(value)
    if not isinstance(parsed, list | tuple):
        if "prompt" in row or "instruction" in row:
            raise _prompt_is_apart()
        raise ConversationError(f"{what} are not a list, but {value!r:.60}")
    # Newer versions of `datasets` store each element of a list of mixed objects as JSON.
    return [from_json(item) if isinstance(item, str) else item for item in parsed]


def _turns(value: Any, role: str) -> list[Any]:
    """Read a prompt or a completion as a list of messages. Text is one message of `role`."""
    parsed = from_json(value) if isinstance(value, str) and value.startswith("[") else value
    listed = [from_json(item) for item in parsed] if isinstance(parsed, list) else [parsed]
    if listed and all(isinstance(m, Mapping) and ("role" in m or "from" in m) for m in listed):
        return listed
    return [{"role": role, "content": str(value) if type(value) in (int, float) else value}]


def _holds_prompt(messages: list[Message], said: list[Any], prompt: Any) -> bool:
    """Tell whether the messages hold a question, which a `prompt` beside them only repeats."""
    if isinstance(prompt, list):
        return bool(without_nulls(said[: len(prompt)]) == without_nulls(_turns(prompt, USER)))
    first: str = next(m["role"] for m in messages if m["role"] in (USER, ASSISTANT))
    return first == USER


def _prompt_is_apart() -> ConversationError:
    return ConversationError(
        "the row's prompt is in another field, so the answer would be trained on without it",
        "In place of --messages, pass --prompt and --completion, each with its field",
    )


def _tools(row: Mapping[str, Any], padded: bool) -> list[Any] | None:
    """Read the schemas in `tools`, and in OpenAI's older `functions`."""
    functions = _as_list(row.get("functions", []), "the functions")
    tools = _as_list(from_json(row.get("tools")) or [], "the tools")
    tools += [{"type": "function", "function": function} for function in functions]
    if not all(isinstance(tool, Mapping) for tool in tools):
        raise ConversationError(f"the tools are not a list of schemas, but {tools!r:.60}")
    is_exact = not padded or isinstance(row.get("tools"), str)
    return without_nulls(tools, but=("default", "const") if is_exact else ()) or None
