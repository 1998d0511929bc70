"""Hold a converted tokenizer to the library that it was made for.

A conversion is tried on some awkward sentences when it is loaded, and on a sample of the input
when it is used.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from tokenizers import Tokenizer

from tokenmill.errors import DataError
from tokenmill.report import log

PROBES = (
    "Hello world. It's 2024, isn't it?",
    "  def f(x):\n\treturn x ** 2  # so\r\n\n",
    "Ünïcödé ﬁ ① 日本語 नमस्ते 😀\u00a0!",
)


class Original(Protocol):
    """A tokenizer in its own library. It is sent to workers, so it holds only plain data."""

    @property
    def library(self) -> str: ...

    @property
    def binding(self) -> bool:
        """Whether a difference is an error. It is not if a model knows `transformers`' ids."""

    def encode(self, texts: Sequence[str], converted: Tokenizer) -> list[list[int]]: ...


@dataclass(frozen=True)
class Conversion:
    tokenizer: Tokenizer
    stated: Mapping[str, object]  # what the original says of EOS and BOS
    original: Original | None


def agrees(original: Original, converted: Tokenizer, name: str, texts: Sequence[str]) -> bool:
    """Tell whether both give the same ids. A difference raises, or warns if not binding."""
    rows = converted.encode_batch(list(texts), add_special_tokens=False)
    for text, row, right in zip(texts, rows, original.encode(texts, converted), strict=True):
        if row.ids == right:
            continue
        pairs = enumerate(zip(row.ids, right, strict=False))
        at = next((i for i, (a, b) in pairs if a != b), min(len(row), len(right)))
        start = row.offsets[at][0] if at < len(row) else max(len(text) - 40, 0)
        difference = (
            f"{row.ids[at : at + 6]} for {text[start : start + 40]!r}, "
            f"where {original.library} gives {right[at : at + 6]}"
        )
        if original.binding:
            raise DataError(
                f"{name}, converted to a tokenizer.json, gives the ids {difference}. Use a "
                f"tokenizer.json from its publisher, or tokenise with {original.library} and give "
                "the ids to `tokenmill build`."
            )
        log.warning(
            "%s is followed as AutoTokenizer loads it, which gives the ids %s. To follow %s, "
            "give the .model file itself as the tokenizer.",
            *(name, difference, original.library),
        )
        return False
    return True
