"""Conversations to the ids of `apply_chat_template`, and a mask of those that are trained on."""

from tokenmill.tokenizer.chat.encoder import ChatEncoder
from tokenmill.tokenizer.chat.renderer import ChatRenderer, from_document
from tokenmill.tokenizer.chat.template import ChatTemplate, load_chat_template
from tokenmill.tokenizer.chat.turns import Rendered

__all__ = [
    "ChatEncoder",
    "ChatRenderer",
    "ChatTemplate",
    "Rendered",
    "from_document",
    "load_chat_template",
]
