"""What loader scripts extend: a builder for stored tokens, and one for text.

A script says where its data lives, in `DATA`. Any other kind of row extends `LoaderBuilder` with
tables of its own.
"""

from tokenmill.hf.builder import LoaderBuilder
from tokenmill.hf.text_builder import TextBuilder, TextInput
from tokenmill.hf.tokens_builder import TokensBuilder

__all__ = ["LoaderBuilder", "TextBuilder", "TextInput", "TokensBuilder"]
