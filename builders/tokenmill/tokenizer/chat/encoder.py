"""Tokenise rendered conversations, and turn their spans of text into a mask of tokens.

A token is a target if it overlaps one of the assistant's turns. Where the ids spell the text byte
for byte, as they nearly always do under a byte-level tokenizer, their lengths give their places.
Any other conversation goes to `tokenizers`, which reports where each token came from.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.ragged import Offsets, Ragged
from tokenmill.tokenizer.chat.spelled import AliasedTokenizer
from tokenmill.tokenizer.chat.turns import Rendered
from tokenmill.tokenizer.decoding import token_spellings
from tokenmill.tokenizer.encoder import Encoder
from tokenmill.tokenizer.spec import TokenizerSpec, backend, pipeline, tokenizers_errors

Mask = npt.NDArray[np.bool_]


class ChatEncoder:
    """Threads may share it. `bos` and `eos` are added to texts that no template has framed."""

    def __init__(
        self,
        spec: TokenizerSpec,
        *,
        dtype: npt.DTypeLike | None = None,
        bos: bool = False,
        eos: bool = False,
        threads: int | None = None,
    ) -> None:
        self.encoder = Encoder(spec, dtype=dtype, eos=False, parse_special=True, threads=threads)
        self._before = np.array([spec.start_id] if bos else [], self.encoder.dtype)
        self._after = np.array([spec.eos_id] if eos else [], self.encoder.dtype)
        self._tokenizer = backend(spec.json, True, spec.exact_scores)
        added = self._tokenizer.get_added_tokens_decoder()
        self._added = np.zeros(spec.vocab_size, np.bool_)
        self._added[[i for i, token in added.items() if token.content.strip()]] = True
        self._spellings = token_spellings(spec)
        self._sizes = self._spellings.lengths
        steps = pipeline(self._tokenizer, "pre_tokenizer")
        self._only_drops = (
            self._tokenizer.normalizer is None
            and getattr(self._tokenizer.model, "unk_token", "?") is None
            and any(step["type"] == "ByteLevel" for step in steps)
            and all(step["type"] in ("ByteLevel", "Split", "Digits") for step in steps)
            and not any(step.get("add_prefix_space") for step in steps)
        )

    def tokenise(self, conversations: Sequence[Rendered]) -> tuple[Ragged, Ragged]:
        """Return each conversation's ids, and whether each id is a target."""
        ids, masks = self._tokenise(conversations)
        if not (len(self._before) or len(self._after)):
            return ids, masks
        flags = np.zeros(len(self._before), np.bool_), np.ones(len(self._after), np.bool_)
        return ids.framed(self._before, self._after), masks.framed(*flags)

    def _tokenise(self, conversations: Sequence[Rendered]) -> tuple[Ragged, Ragged]:
        encoded = [rendered.text.encode() for rendered in conversations]
        texts = Ragged.from_bytes(encoded)
        self.encoder.cross_check(texts)
        ids = self.encoder.tokenise(texts)

        places, same = self._places(ids, texts)
        turns, others = [], []
        for i, (rendered, is_same) in enumerate(zip(conversations, same, strict=True)):
            if is_same and not rendered.spelled:
                first = int(places[ids.offsets[i]])
                turns += [first + edge for edge in _byte_edges(rendered, len(encoded[i]))]
            else:
                others.append(i)
        mask = self._mask(ids.values, places[:-1], places[1:], turns)
        masks = Ragged(mask, ids.offsets)
        if not others:
            return ids, masks
        rows, flags = zip(*(self.reference(conversations[i]) for i in others), strict=True)
        return ids.replace(others, Ragged.from_rows(rows)), masks.replace(
            others, Ragged.from_rows(flags)
        )

    def _places(self, ids: Ragged, texts: Ragged) -> tuple[Offsets, list[bool]]:
        """Find each token's offset in the decoded bytes, and the texts that decode exactly."""
        if self._only_drops:  # the tokenizer changes no byte, so equal lengths prove it
            places = Ragged.from_lengths(ids.values, self._sizes.take(ids.values)).offsets
            return places, (np.diff(places[ids.offsets]) == texts.lengths).tolist()
        pieces = self._spellings.take(ids.values)
        spelled = Ragged(pieces.values, pieces.offsets[ids.offsets])
        same = pc.equal(spelled.to_arrow(pa.large_binary()), texts.to_arrow(pa.large_binary()))
        return pieces.offsets, same.to_pylist()

    def reference(self, rendered: Rendered) -> tuple[npt.NDArray[np.integer], Mask]:
        """Compute the ids and the mask of one conversation, from `tokenizers` alone."""
        with tokenizers_errors(f"{self.encoder.spec.name} could not tokenise a conversation"):
            if rendered.spelled:
                ids, offsets = self._aliased.encode(rendered.text, rendered.spelled)
            else:
                row = self._tokenizer.encode(rendered.text, add_special_tokens=False)
                ids, offsets = row.ids, row.offsets
        values = np.array(ids, self.encoder.dtype)
        starts, stops = np.array(offsets, np.int64).reshape(-1, 2).T
        return values, self._mask(
            values, starts, stops, [e for turn in rendered.turns for e in turn]
        )

    def _mask(
        self, ids: npt.NDArray[np.integer], starts: Offsets, stops: Offsets, edges: list[int]
    ) -> Mask:
        """Mark the tokens that overlap a turn. `edges` holds each turn's start and stop."""
        begins, ends = np.array(edges, np.int64).reshape(-1, 2).T
        first, last = np.searchsorted(stops, begins, "right"), np.searchsorted(starts, ends)
        # A header's last token may swallow the whitespace that a message begins with.
        at = np.minimum(first, len(ids) - 1)
        first += self._added[ids[at]] & (starts[at] < begins) & (first < last - 1)
        steps = np.zeros(len(ids) + 1, np.int8)
        np.add.at(steps, first, 1)
        np.add.at(steps, last, -1)
        return np.cumsum(steps[:-1], dtype=np.int8) > 0

    @cached_property
    def _aliased(self) -> AliasedTokenizer:
        return AliasedTokenizer(self.encoder.spec)


def _byte_edges(rendered: Rendered, size: int) -> list[int]:
    """List the start and the stop of each turn in bytes, for a text of `size` bytes."""
    edges = [edge for turn in rendered.turns for edge in turn]
    if size == len(rendered.text):
        return edges
    return [*accumulate(len(rendered.text[a:b].encode()) for a, b in pairwise([0, *edges]))]
