"""Feed stored tokens to a build as text, so that another tokenizer can tokenise them.

The units are those of a copy, and each batch is decoded as it is read. The old BOS and EOS are
left out. Where they stood inside a document, as between the parts of a joined one, the column
`PARTS` marks the place, and the build puts its own there.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tokenmill.building.spec import BuildSpec
from tokenmill.documents.documents import MASK, Documents
from tokenmill.errors import UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.protocol import Ids, Offsets
from tokenmill.formats.rows import RowInput, RowUnit
from tokenmill.ragged import Ragged
from tokenmill.storage.checksums import digest
from tokenmill.tokenizer import TokenizerSpec, load_tokenizer
from tokenmill.tokenizer.decoding import check_ids, decoder_of
from tokenmill.tokenizer.round_trip import lost_text
from tokenmill.tokenizer.spec import added_tokens, backend

PARTS = ".parts"  # a column that lasts as far as the tokenizer: the bytes in each part of a text

_WAY_OUT = "Build from the original text, or from that of `tokenmill export --format jsonl`."


@dataclass(frozen=True)
class Retokenising:
    """How the ids of one corpus become text."""

    old: TokenizerSpec
    delimiters: Sequence[int]  # the ids that begin or end a document, or a part of one
    allow_special: Sequence[str]  # special tokens that are ids both before and after
    refused: Sequence[int]  # every other special id, which would silently become plain text

    def of_rows(self, rows: RowInput, is_reserve: bool = False) -> RowInput:
        """Make `rows` yield text. The reserve is never trained on, so none of it is refused."""
        way = replace(self, refused=()) if is_reserve else self
        units = {
            split: {name: [_DecodedUnit(unit, way) for unit in own] for name, own in of.items()}
            for split, of in rows.units.items()
        }
        # A stream takes data with its original's identity for a copy, and this is none.
        return replace(rows, identity=digest(f"text of {rows.identity}".encode()), units=units)

    def decoded(self, documents: Documents) -> Documents:
        ids, bounds = documents.content.values, documents.content.offsets
        check_ids(self.old, ids)
        starts, stops = _runs(~self._among(ids, self.delimiters), bounds)
        if self.refused and (found := self._among(ids, self.refused)).any():
            token = added_tokens(self.old)[int(ids[found.argmax()])]
            raise UsageError(
                f"This data holds the special token {token} as an id. If the new tokenizer has "
                f"it too, pass --allow-special '{token}'. Otherwise: {_WAY_OUT}"
            )
        parts, firsts = decoder_of(self.old).utf8(ids, starts, stops), starts.searchsorted(bounds)
        columns = {name: column for name, column in documents.columns.items() if name != MASK}
        columns[PARTS] = Ragged(parts.lengths, firsts)
        return Documents(Ragged(parts.values, parts.offsets[firsts]), True, columns)

    def _among(self, ids: Ids, wanted: Sequence[int]) -> NDArray[np.bool_]:
        table = np.zeros(self.old.vocab_size, np.bool_)
        table[list(wanted)] = True
        return table.take(ids)


def _runs(is_text: NDArray[np.bool_], bounds: Offsets) -> tuple[Offsets, Offsets]:
    """Return the start and stop of each run of text ids. No run crosses a document's bound."""
    goes_on = np.zeros(len(is_text) + 1, np.bool_)  # from the id before this place to the one at it
    goes_on[1:-1] = is_text[1:] & is_text[:-1]
    goes_on[bounds] = False
    return np.flatnonzero(is_text & ~goes_on[:-1]), np.flatnonzero(is_text & ~goes_on[1:]) + 1


@dataclass(frozen=True)
class _DecodedUnit(RowUnit):
    rows: RowUnit
    way: Retokenising

    @property
    def size(self) -> int:
        return self.rows.size

    def read(self) -> Iterator[Documents]:
        return map(self.way.decoded, self.rows.read())

    def prefetch(self) -> None:
        self.rows.prefetch()


def retokenising(spec: BuildSpec, corpus: Corpus, rows: RowInput) -> Retokenising | None:
    """Plan the decoding if --tokenizer is not the one that made `corpus`, or refuse to."""
    if spec.tokenizer is None or corpus.tokenizer is None or rows.info.tokenizer is None:
        return None
    new = load_tokenizer(spec.tokenizer, spec.eos, need_eos=not spec.no_eos)
    if new.identity == rows.info.tokenizer:
        return None
    old = load_tokenizer(corpus.tokenizer, need_eos=False)
    origins = [one.origin for one in (corpus.parts or {"": corpus}).values() if one.origin]
    has = set(added_tokens(new).values())
    before = [token for one in origins for token in one.options.get("allow_special", ())]
    allowed = list(dict.fromkeys([*spec.allow_special, *filter(has.__contains__, before)]))
    _refuse_losses(corpus, old, new, allowed)
    added = backend(old.json, False).get_added_tokens_decoder()
    special = {i for i, token in added.items() if token.special}
    marks = {old.eos_id, rows.info.eos_id, old.bos_id, *(one.bos_id for one in origins)}
    delimiters = {i for i in marks if i is not None}
    refused = [i for i in special - delimiters if added[i].content not in allowed]
    return Retokenising(old, sorted(delimiters), allowed, sorted(refused))


def _refuse_losses(
    corpus: Corpus, old: TokenizerSpec, new: TokenizerSpec, allowed: Sequence[str]
) -> None:
    cannot = f"This data was made with another tokenizer than {new.name}, and cannot be retokenised"
    if any(tokens.mask is not None for tokens in corpus.all_tokens()):
        raise UsageError(f"{cannot}: its loss mask would be lost. Build from the original input.")
    if any(tokens.info.row_length for tokens in corpus.all_tokens()):
        raise UsageError(f"{cannot}: its rows of one length are not whole texts. {_WAY_OUT}")
    if lost := lost_text(old, new, allowed):
        raise UsageError(
            f"{cannot}: {old.name} loses text, and gives {lost[0]!r} back as {lost[1]!r}. "
            + _WAY_OUT
        )
