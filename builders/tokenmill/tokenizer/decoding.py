"""From ids back to text, and to the bytes of text that each id stands for.

`decode` gives one text as `tokenizers` does, and `Decoder` gives the same for many at once. Most
tokenizers spell a token the same way wherever it stands, or differently only at the start of a
text, so decoding is a look-up in a table. Any other tokenizer is left to `tokenizers`.
"""

import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import numpy.typing as npt
from tokenizers import Tokenizer, pre_tokenizers

from tokenmill.errors import DataError, UsageError
from tokenmill.ragged import Offsets, Ragged
from tokenmill.tokenizer.spec import TokenizerSpec, backend, pipeline

if TYPE_CHECKING:
    import pyarrow as pa

BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")

_MOST_DECODED_PLAINLY = 1 << 21  # ids; `tokenizers` needs over 100 bytes of memory for each

# The steps of the decoders in which a token's text depends only on whether it comes first.
_TOKEN_BY_TOKEN = re.compile(r"(Replace,)*(ByteFallback,)?(Fuse,(Strip,)?)?|Metaspace,|WordPiece,")


class NamedVocabulary(Protocol):
    """A tokenizer's spec, or anything else that knows which ids it has."""

    @property
    def name(self) -> str: ...

    @property
    def vocab_size(self) -> int: ...


def check_ids(spec: NamedVocabulary, ids: npt.NDArray[Any]) -> None:
    if ids.size and (ids.max() >= spec.vocab_size or (ids.dtype.kind != "u" and ids.min() < 0)):
        outside = ids[(ids < 0) | (ids >= spec.vocab_size)]
        raise DataError(
            f"The id {outside[0]} is not among the {spec.vocab_size:,} of {spec.name}. "
            "The data was made with another tokenizer, or has another --dtype."
        )


def decode(spec: TokenizerSpec, ids: npt.ArrayLike) -> str:
    """Return the text of `ids`, special tokens too. A character cut in two becomes U+FFFD."""
    values = np.asarray(ids).ravel()
    check_ids(spec, values)
    if len(values) > _MOST_DECODED_PLAINLY:
        text = decoder_of(spec).utf8(values, np.array([0]), np.array([len(values)]))
        return str(text.values.data, "utf-8")
    return _by_tokenizers(spec, values)


def _by_tokenizers(spec: TokenizerSpec, ids: npt.NDArray[Any]) -> str:
    return str(backend(spec.json, False).decode(ids.tolist(), skip_special_tokens=False))


class Decoder:
    """Decodes many texts at once, each as `decode` would. Threads may share it."""

    def __init__(self, spec: TokenizerSpec) -> None:
        from tokenmill.tokenizer.spelling import SpellingTable

        self.spec, tokenizer = spec, backend(spec.json, False)
        steps = pipeline(tokenizer, "decoder")
        self._is_byte_level = [step["type"] for step in steps] == ["ByteLevel"]
        tokens = [tokenizer.id_to_token(i) or "" for i in range(spec.vocab_size)]
        self._table = None
        if self._is_byte_level:
            self._table = SpellingTable(_byte_level_rows(tokens), 0)
        elif rows := _rows_by_trial(tokenizer, steps, tokens):
            self._table = SpellingTable(Ragged.from_bytes(rows), len(tokens))

    def __reduce__(self) -> tuple[Any, ...]:
        return decoder_of, (self.spec,)

    def documents(self, ids: npt.NDArray[Any], bounds: Offsets) -> "pa.LargeStringArray":
        """Return the text of each document between `bounds`, without its BOS and EOS."""
        return _as_strings(
            self.utf8(ids, *body_ranges(ids, bounds, self.spec.eos_id, self.spec.bos_id))
        )

    def strings(
        self, ids: npt.NDArray[Any], starts: Offsets, stops: Offsets
    ) -> "pa.LargeStringArray":
        """Return the text of each `ids[start:stop]`, special tokens spelled out."""
        return _as_strings(self.utf8(ids, starts, stops))

    def utf8(self, ids: npt.NDArray[Any], starts: Offsets, stops: Offsets) -> Ragged:
        """Return the same texts as `strings`, as valid UTF-8 in NumPy arrays."""
        check_ids(self.spec, ids)
        starts, stops = (np.ascontiguousarray(edges, np.int64) for edges in (starts, stops))
        if (
            len(starts) != len(stops)
            or ((starts < 0) | (starts > stops) | (stops > len(ids))).any()
        ):
            raise UsageError(f"A range to decode is reversed or outside the {len(ids):,} ids.")

        def reference(row: int) -> bytes:
            return _by_tokenizers(self.spec, ids[starts[row] : stops[row]]).encode()

        if self._table is None:
            return Ragged.from_bytes(list(map(reference, range(len(starts)))))
        texts = self._table.spell(ids, starts, stops)
        if not (broken := _invalid_rows(texts)):
            return texts
        if self._is_byte_level:  # Python puts U+FFFD where `tokenizers` does
            mended = [str(texts.row(row).data, "utf-8", "replace").encode() for row in broken]
        else:
            mended = list(map(reference, broken))
        return texts.replace(broken, Ragged.from_bytes(mended))


@lru_cache(maxsize=4)
def decoder_of(spec: TokenizerSpec) -> Decoder:
    """Return this process's decoder for a tokenizer, since making one takes 0.1 to 1 s."""
    return Decoder(spec)


def _as_strings(texts: Ragged) -> "pa.LargeStringArray":
    import pyarrow as pa

    return texts.to_arrow(pa.large_string())


def _invalid_rows(texts: Ragged) -> list[int]:
    """Return the rows that are not UTF-8, as where a document was cut inside a character."""
    import pyarrow as pa

    def is_valid(strings: pa.Array) -> bool:
        try:
            strings.validate(full=True)
        except pa.ArrowInvalid:
            return False
        return True

    if is_valid(strings := _as_strings(texts)):
        return []
    return [row for row in range(len(texts)) if not is_valid(strings.slice(row, 1))]


def _byte_level_rows(tokens: list[str]) -> Ragged:
    """Return each token's bytes. One with a character that names no byte stands for itself."""
    points = np.frombuffer("".join(tokens).encode("utf-32-le"), "<u4")
    names = np.array(list(map(ord, byte_names())))
    byte_of = np.full(names.max() + 2, -1, np.int16)
    byte_of[names] = np.arange(256)
    values = byte_of.take(points, mode="clip")
    rows = Ragged.from_lengths(values.astype(np.uint8), list(map(len, tokens)))
    if literal := np.unique(rows.rows_at(np.flatnonzero(values < 0))).tolist():
        return rows.replace(literal, Ragged.from_bytes([tokens[i].encode() for i in literal]))
    return rows


def _rows_by_trial(
    tokenizer: Tokenizer, steps: list[dict[str, Any]], tokens: list[str]
) -> list[bytes] | None:
    """Ask `tokenizers` for each token's text after another token, and then at the start of a text.

    Return None if a table of these cannot stand in for the tokenizer's decoder.
    """
    strips = {(s["content"], s["start"], s["stop"]) for s in steps if s["type"] == "Strip"}
    kinds = "".join(f"{step['type']}," for step in steps)
    if not _TOKEN_BY_TOKEN.fullmatch(kinds) or strips - {(" ", 1, 0)} or not all(tokens):
        return None
    join = tokenizer.decoder.decode if tokenizer.decoder else " ".join
    lead = len(join(["a"]))
    later = [join(["a", token])[lead:].encode() for token in tokens]
    first = [join([token]).encode() for token in tokens]
    if "ByteFallback" in kinds:
        for i, token in enumerate(tokens):
            if re.fullmatch("<0x[89a-fA-F][0-9a-fA-F]>", token):  # a part of a character
                later[i] = first[i] = bytes.fromhex(token[3:5])
    # After a token with no text, the next one would be the one to lose its space.
    return None if strips and not all(later) else later + first


def body_ranges(
    ids: npt.NDArray[Any], bounds: Offsets, eos_id: int | None, bos_id: int | None = None
) -> tuple[Offsets, Offsets]:
    """Return each document's start and stop, less an EOS at either end and a leading BOS."""
    starts, stops = bounds[:-1].copy(), bounds[1:].copy()
    if len(ids) and eos_id is not None:
        stops -= (stops > starts) & (ids[stops - 1] == eos_id)
        firsts = ids.take(starts, mode="clip")
        is_mark = (firsts == eos_id) | (firsts == (eos_id if bos_id is None else bos_id))
        starts += (stops > starts) & is_mark
    return starts, stops


def byte_names() -> list[str]:
    """Return the character that stands for each byte in a byte-level vocabulary."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    borrowed = iter(char for char in alphabet if char > "\xff")
    return [chr(byte) if chr(byte) in alphabet else next(borrowed) for byte in range(256)]


def token_bytes(spec: TokenizerSpec) -> npt.NDArray[np.int64]:
    """Return the number of bytes of text that each id stands for; 0 for special tokens."""
    sizes = token_spellings(spec).lengths
    added = backend(spec.json, False).get_added_tokens_decoder()
    sizes[[i for i, token in added.items() if token.special]] = 0
    return sizes


@lru_cache(maxsize=1)
def token_spellings(spec: TokenizerSpec) -> Ragged:
    """Return a row for each id, with the bytes of text that it stands for.

    This is exact for byte-level tokenizers. Others may add a space before a document.
    """
    tokenizer = backend(spec.json, False)
    parts = [s for part in ("normalizer", "pre_tokenizer") for s in pipeline(tokenizer, part)]
    byte_level = any(step["type"] == "ByteLevel" for step in parts)
    prefix = getattr(tokenizer.model, "continuing_subword_prefix", None) or ""
    suffix = getattr(tokenizer.model, "end_of_word_suffix", None) or ""

    to_byte = {ord(name): byte for byte, name in enumerate(byte_names())}

    def spell(token: str) -> bytes:
        if prefix:  # a piece without the prefix begins a word, and so stands for the space too
            token = token.removeprefix(prefix) if token.startswith(prefix) else " " + token
        if suffix and token.endswith(suffix):
            token = token.removesuffix(suffix) + " "
        if byte_level:
            return token.translate(to_byte).encode("latin-1", "replace")
        if BYTE_TOKEN.fullmatch(token):
            return bytes.fromhex(token[3:5])
        return token.replace("▁", " ").encode()

    rows = [b""] * spec.vocab_size
    for token, i in tokenizer.get_vocab(with_added_tokens=False).items():
        rows[i] = spell(token)
    for i, token in tokenizer.get_added_tokens_decoder().items():
        marks_spaces = not byte_level and not token.special
        rows[i] = (token.content.replace("▁", " ") if marks_spaces else token.content).encode()
    return Ragged.from_bytes(rows)
