"""Published arrays that state neither their EOS nor their vocabulary, and how to know a copy."""

from typing import NamedTuple


class KnownArray(NamedTuple):
    """The zarr version and the chunks play no part, since they change when it is saved again."""

    names: tuple[str, ...]
    row_length: int
    dtype: str
    stated: dict[str, int]  # what its attributes would say
    evidence: str


LONGCRAWL64 = KnownArray(
    names=("train.zarr", "heldout.zarr"),
    row_length=65_536,
    dtype="<u2",
    stated={"eos_id": 50_256, "vocab_size": 50_257},
    evidence="with LongCrawl64's name and rows, so the ids are GPT-2's",
)
KNOWN_ARRAYS = (LONGCRAWL64,)
