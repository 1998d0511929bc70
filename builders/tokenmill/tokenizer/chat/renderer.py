"""Turn a row into its text and its trained turns. Readers run this half of a chat build."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tokenmill.errors import ConversationError
from tokenmill.tokenizer.chat.conversation import ASSISTANT, USER, Conversation, Vocabulary
from tokenmill.tokenizer.chat.markers import alternatives
from tokenmill.tokenizer.chat.rows import RowParser
from tokenmill.tokenizer.chat.spelled import PRIVATE
from tokenmill.tokenizer.chat.template import ChatTemplate
from tokenmill.tokenizer.chat.turns import Rendered, TurnFinder
from tokenmill.tokenizer.spec import TokenizerSpec, allowing, backend


class ChatRenderer:
    """Renders rows with `template`, or with none joins a prompt and a completion as they are.

    It holds no tokenizer, so it is cheap to send to a worker. `allow_special` are the special
    tokens that become ids even inside a message, and `allow_dropped` names what may be left out.
    """

    def __init__(
        self,
        spec: TokenizerSpec,
        template: ChatTemplate | None,
        allow_special: Collection[str] = (),
        allow_dropped: Collection[str] = (),
    ) -> None:
        allowing(spec, allow_special)  # raises if one is not a special token
        added = backend(spec.json, False).get_added_tokens_decoder().values()
        as_text = {token.content for token in added if token.special} - {*allow_special}
        self._special, allowed = re.compile(alternatives(as_text)), frozenset(allow_dropped)
        if template is None:
            self._rows, self._finders = RowParser(Vocabulary(), allowed, joint=""), []
            return
        self._rows = RowParser(template.vocabulary(), allowed)
        tokens = [token.content for token in added]
        templates = filter(None, [template, template.for_tools])
        self._finders = [TurnFinder(each, tokens, as_text, allowed) for each in templates]

    def render(
        self,
        content: object,
        row: Mapping[str, Any] | None = None,
        prompts: Sequence[object] = (),
        padded: bool = False,
    ) -> Rendered:
        """Render a row, given as `RowParser.parse` takes it, or raise a `ConversationError`."""
        try:
            conversation = self._rows.parse(content, prompts, row or {}, padded)
            if self._finders:
                rendered = self._finders[-1 if conversation.tools else 0].render(conversation)
            else:
                rendered = self._joined(conversation)
            rendered.text.encode()
        except UnicodeEncodeError as error:
            raise ConversationError("it holds half a surrogate pair, which is not text") from error
        except RecursionError as error:
            raise ConversationError("its values are nested too deeply") from error
        if rendered.spelled and PRIVATE.search(rendered.text):
            raise ConversationError(
                "it spells out a special token, and holds a private character from U+100000 up"
            )
        return rendered

    def __call__(
        self, content: object, row: Mapping[str, Any], prompts: Sequence[object], padded: bool
    ) -> tuple[bytes, bytes]:
        """Make a document of a row: its text, and the rest of a `Rendered` for `from_document`."""
        rendered = self.render(content, row, prompts, padded)
        edges = [edge for turn in rendered.turns for edge in turn]
        numbers = np.array([len(edges), *edges, *rendered.spelled], "<i8")
        return rendered.text.encode(), numbers.tobytes()

    def _joined(self, conversation: Conversation) -> Rendered:
        shape = [(message["role"], len(message)) for message in conversation.messages]
        if shape != [(USER, 2), (ASSISTANT, 2)] or conversation.tools:
            raise ConversationError(
                "it has more than a prompt and a completion, such as a system message or tools",
                "Only a template can spell that out, so give one in place of --chat-template none",
            )
        prompt, completion = (message["content"] for message in conversation.messages)
        text = prompt + completion
        spelled = [found.start() for found in self._special.finditer(text)]
        return Rendered(text, [(len(prompt), len(text))], spelled)


def from_document(text: str, turns: bytes) -> Rendered:
    """Put together again the two parts that a `ChatRenderer` gave a reader."""
    count, *numbers = np.frombuffer(turns, "<i8").tolist()
    edges = zip(numbers[:count:2], numbers[1:count:2], strict=True)
    return Rendered(text, list(edges), numbers[count:])
