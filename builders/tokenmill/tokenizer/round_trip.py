"""Find out, by trial, whether a tokenizer's ids still hold the text that they were made from."""

import unicodedata
from collections.abc import Sequence

from tokenmill.tokenizer.decoding import decode
from tokenmill.tokenizer.spec import TokenizerSpec, added_tokens, allowing, encode_text

_SAMPLES = (
    "Upper and lower Case.",
    "two  spaces, a\ttab, \nnew lines\r\n\n and a last space ",
    " a first space",
    "punctuation , isn't ( spaced ) ``evenly'' : 1,000.5",
    "café ﬁn x² 中文 한국어 😀",
)
_SPACE_MARK = "▁"  # SentencePiece's own spelling of a space
_CHARACTERS, _RUN = 0x3100, 16  # every character below the first is tried, in runs of the second


def lost_text(
    old: TokenizerSpec, new: TokenizerSpec, allow_special: Sequence[str] = ()
) -> tuple[str, str] | None:
    """Return a text and what `old` gives back for it, if `new` would tokenise the two differently.

    The texts are in Unicode's form NFC, since composing characters leaves a text the same text.
    """
    shared = [token for token in allow_special if token in added_tokens(old).values()]
    old, new = allowing(old, shared), allowing(new, shared)
    runs = ("".join(map(chr, range(at, at + _RUN))) for at in range(0, _CHARACTERS, _RUN))
    every = (f"a {unicodedata.normalize('NFC', run).replace(_SPACE_MARK, '')} a" for run in runs)
    for text in (*_SAMPLES, *(f"a{token}b {token} c" for token in shared), *every):
        back = decode(old, encode_text(old, text))
        if back != text and encode_text(new, back) != encode_text(new, text):
            return text, back
    return None
