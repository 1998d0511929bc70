"""Find a tokenizer's chat template, and render it as `apply_chat_template` does."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any

from tokenmill import storage
from tokenmill.errors import DataError, UsageError
from tokenmill.tokenizer import special
from tokenmill.tokenizer.chat.conversation import Conversation, ConversationError
from tokenmill.tokenizer.hub import first_line
from tokenmill.tokenizer.load import TokenizerFiles, files_beside
from tokenmill.tokenizer.spec import TokenizerSpec, backend

FILE_NAME = "chat_template.jinja"

# What a template is told when it asks for the date, so that two builds agree. It is the day that
# Llama 3's templates fall back on.
TODAY = datetime(2024, 7, 26)


@dataclass(frozen=True)
class ChatTemplate:
    name: str
    text: str = field(repr=False)
    tokens: Mapping[str, str]  # bos_token, eos_token and the like, which a template may print
    takes_tools: bool = True  # false if the tokenizer has another template for those

    @property
    def identity(self) -> str:
        content = json.dumps([self.text, dict(self.tokens)], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:32]

    def files(self) -> dict[str, bytes]:
        """What a dataset saves beside its tokenizer, for `AutoTokenizer` and for a later build."""
        return {FILE_NAME: self.text.encode()}

    def render(self, conversation: Conversation, prompt: bool = False) -> str:
        """The text. With `prompt`, it ends in what makes a model begin its answer."""
        compiled = _compiled(self.name, self.text)
        if conversation.tools and not self.takes_tools:
            raise ConversationError(
                "it has tools, for which the tokenizer has a separate template; "
                "give that one as --chat-template"
            )
        try:
            text: str = compiled.render(
                messages=conversation.messages,
                tools=conversation.tools,
                documents=None,
                add_generation_prompt=prompt,
                strftime_now=TODAY.strftime,
                **self.tokens,
            )
        except Exception as error:  # a template is a program, and may fail in any way
            raise ConversationError(f"the chat template says: {first_line(error)}") from error
        return text


@lru_cache(maxsize=4)
def _compiled(name: str, text: str) -> Any:
    from jinja2 import TemplateError
    from transformers.utils.chat_template_utils import _compile_jinja_template

    try:
        return _compile_jinja_template(text)
    except (TemplateError, RecursionError) as error:
        line = f", line {error.lineno}" if hasattr(error, "lineno") else ""
        raise DataError(f"{name}{line}: not a Jinja template ({first_line(error)}).") from error


def load_chat_template(
    source: object, spec: TokenizerSpec, file: str | os.PathLike[str] | None = None
) -> ChatTemplate:
    """The template of the tokenizer that `spec` was loaded from as `source`, or that in `file`."""
    if files := files_beside(source):
        settings = files.settings()
        own = _stored_template(files)
    else:
        settings = getattr(source, "special_tokens_map", {})
        own = getattr(source, "chat_template", None)
    tokens = {"eos_token": spec.eos_token}
    if spec.bos_id is not None:
        tokens["bos_token"] = special.spelling(backend(spec.json, False), spec.bos_id)
    for key, value in (settings | (_named(settings.get("extra_special_tokens")))).items():
        token = value.get("content") if isinstance(value, dict) else value
        if key.endswith("_token") and isinstance(token, str):
            tokens[key] = token

    name = f"The chat template of {spec.name}"
    if file is not None:
        location = os.path.expanduser(os.fsdecode(file))
        name = storage.public(location)
        files = TokenizerFiles(name, lambda _: storage.read_bytes(location))
        member = name.rpartition("/")[2]
        is_json = member.endswith(".json")
        own = (files.parse(member) or {}).get("chat_template") if is_json else files.text(member)
    if isinstance(own, list):
        own = {entry.get("name"): entry.get("template") for entry in own if isinstance(entry, dict)}
    text = own.get("default") if isinstance(own, dict) else own
    if not isinstance(text, str) or not text.strip():
        raise UsageError(
            f"{spec.name if file is None else name} has no chat template. Give --chat-template a "
            "Jinja file, or use the tokenizer of a model that was tuned for chat."
        )
    return ChatTemplate(name, text, tokens, "tool_use" not in _named(own))


def _named(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _stored_template(files: TokenizerFiles) -> object:
    """In the order of `transformers`: the file of its own, then the tokenizer's config."""
    if (text := files.text(FILE_NAME)) is not None:
        for_tools = files.text("additional_chat_templates/tool_use.jinja")
        return {"default": text, "tool_use": for_tools} if for_tools else text
    configs = (files.parse(name) or {} for name in ("tokenizer_config.json", "chat_template.json"))
    return next((config["chat_template"] for config in configs if "chat_template" in config), None)
