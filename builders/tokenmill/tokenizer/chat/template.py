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
from tokenmill.errors import ConversationError, DataError, UsageError
from tokenmill.tokenizer import special
from tokenmill.tokenizer.chat.conversation import Message, Vocabulary
from tokenmill.tokenizer.hub import first_line
from tokenmill.tokenizer.importing import import_transformers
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
    for_tools: "ChatTemplate | None" = None  # the tokenizer's other template, for rows with tools

    def vocabulary(self) -> Vocabulary:
        """Find what the template reads, from its syntax tree, so that its prose does not count."""
        from jinja2 import nodes

        texts = [self.text, self.for_tools.text] if self.for_tools else [self.text]
        tree = nodes.Template([_compiled(self.name, t).environment.parse(t) for t in texts])
        tests = [_names_in(node) for node in tree.find_all(nodes.Compare)]
        roles = frozenset().union(*(names for names in tests if "role" in names))
        return Vocabulary(_names_in(tree), roles)

    @property
    def identity(self) -> str:
        content = json.dumps([self.text, dict(self.tokens)], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:32]

    def files(self) -> dict[str, bytes]:
        """Make the file that a dataset saves, for `AutoTokenizer` and for a later build."""
        text = self.text
        if self.for_tools:  # Jinja drops the newline that ends a file, and one after a tag
            with_tools, plain = (each.removesuffix("\n") for each in (self.for_tools.text, text))
            text = f"{{% if tools %}}\n{with_tools}{{%+ else %}}\n{plain}{{%+ endif %}}"
        return {FILE_NAME: text.encode()}

    def render(
        self, messages: list[Message], tools: object, variables: Mapping[str, Any], prompt: bool
    ) -> str:
        """Run the template. With `prompt`, the text ends in what makes a model begin its answer."""
        compiled = _compiled(self.name, self.text)
        try:
            text: str = compiled.render(
                {"documents": None, **self.tokens, **variables},
                messages=messages,
                tools=tools,
                add_generation_prompt=prompt,
                strftime_now=TODAY.strftime,
            )
        except Exception as error:  # a template is a program, and may fail in any way
            raise ConversationError(f"the chat template says: {first_line(error)}") from error
        return text


@lru_cache(maxsize=4)
def _compiled(name: str, text: str) -> Any:
    import_transformers()
    from jinja2 import TemplateError
    from transformers.utils.chat_template_utils import _compile_jinja_template

    try:
        return _compile_jinja_template(text)
    except (TemplateError, RecursionError) as error:
        line = f", line {error.lineno}" if hasattr(error, "lineno") else ""
        raise DataError(f"{name}{line}: not a Jinja template ({first_line(error)}).") from error


def _names_in(tree: Any) -> frozenset[str]:
    """Collect the variables, attributes and constants that a part of a template reads."""
    from jinja2 import nodes

    found = {node.name for node in tree.find_all(nodes.Name) if node.ctx == "load"}
    found |= {node.attr for node in tree.find_all(nodes.Getattr)}
    return frozenset(found | {str(node.value) for node in tree.find_all(nodes.Const)})


def load_chat_template(
    source: object, spec: TokenizerSpec, file: str | os.PathLike[str] | None = None
) -> ChatTemplate:
    """Load the template in `file`, or else that of the tokenizer which `source` names."""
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
    for_tools = _named(own).get("tool_use")
    text = own.get("default", for_tools) if isinstance(own, dict) else own
    if not isinstance(text, str) or not text.strip():
        raise UsageError(
            f"{spec.name if file is None else name} has no chat template. Give --chat-template a "
            "Jinja file, or `none` to join a prompt and its completion as they are, or use the "
            "tokenizer of a model that was tuned for chat."
        )
    if not isinstance(for_tools, str) or for_tools == text:
        return ChatTemplate(name, text, tokens)
    return ChatTemplate(name, text, tokens, ChatTemplate(f"{name} for tools", for_tools, tokens))


def _named(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _stored_template(files: TokenizerFiles) -> object:
    """Look for a template where `transformers` does: in its own file, then in the configs."""
    if (text := files.text(FILE_NAME)) is not None:
        for_tools = files.text("additional_chat_templates/tool_use.jinja")
        return {"default": text, "tool_use": for_tools} if for_tools else text
    configs = (files.parse(name) or {} for name in ("tokenizer_config.json", "chat_template.json"))
    return next((config["chat_template"] for config in configs if "chat_template" in config), None)
