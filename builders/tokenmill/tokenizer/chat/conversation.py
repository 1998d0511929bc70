"""A conversation in the one form that the rest of this package takes, and its errors."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

from tokenmill.errors import ConversationError

# A message has a `role` and a string as `content`. It may have `REASONING`, `tool_calls` in
# OpenAI's form with their arguments as an object, and any other field that the template reads.
Message = dict[str, Any]

SYSTEM, USER, ASSISTANT, TOOL = "system", "user", "assistant", "tool"
REASONING = "reasoning_content"


@dataclass(frozen=True)
class Conversation:
    messages: list[Message]
    tools: list[Any] | None = None  # the schemas of the functions that the assistant may call
    variables: dict[str, Any] = field(default_factory=dict)  # more arguments for the template
    context: Collection[int] = ()  # the indices of the answers that are not trained on

    def with_strings(self, change: Callable[[str], str]) -> Self:
        """Return the same conversation, with every string in it changed."""
        messages, tools, variables = _changed([self.messages, self.tools, self.variables], change)
        return replace(self, messages=messages, tools=tools, variables=variables)

    def strings(self) -> list[str]:
        """List every string that the row brought, at any depth and keys included."""
        plain = [message["content"] for message in self.messages if len(message) == 2]
        if len(plain) == len(self.messages) and not self.tools and not self.variables:
            return plain
        return _strings([*self.messages, self.tools, self.variables], [])


@dataclass(frozen=True)
class Vocabulary:
    """What a template can act on."""

    names: frozenset[str] = frozenset()  # of the variables and fields that it reads
    roles: frozenset[str] = frozenset()  # that it compares a message's role with


def refuse_dropped(allowed: Collection[str], names: Iterable[str], cause: str) -> None:
    """Raise an error for the things that would be lost, unless --allow-dropped names them all."""
    if lost := [name for name in names if name not in allowed]:
        flags = " ".join(f"--allow-dropped {name}" for name in lost)
        raise ConversationError(cause, f"To train without that, pass {flags}")


def leaves(value: Any) -> Iterator[str]:
    """Yield the keys, strings and numbers of a JSON value, as text."""
    if isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from leaves(item)
    elif not isinstance(value, bool | None):  # templates spell these in several ways
        yield str(value)


def _changed(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {_changed(key, change): _changed(item, change) for key, item in value.items()}
    return [_changed(item, change) for item in value] if isinstance(value, list) else value


def _strings(values: Iterable[Any], found: list[str]) -> list[str]:
    for value in values:
        if isinstance(value, str):
            found.append(value)
        elif isinstance(value, dict):
            _strings([*value, *value.values()], found)
        elif isinstance(value, list):
            _strings(value, found)
    return found
