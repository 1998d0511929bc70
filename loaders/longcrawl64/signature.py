"""How to know a copy of LongCrawl64, whose arrays state neither their EOS nor their vocabulary.

Its zarr version and chunks play no part, since they change when a copy is saved again.
"""

from tokenmill.formats.zarr import KnownArray

ARRAY = KnownArray(
    names=("train.zarr", "heldout.zarr"),
    row_length=65_536,
    dtype="<u2",
    stated={"eos_id": 50256, "vocab_size": 50257},
    evidence="with LongCrawl64's name and rows, so the ids are GPT-2's",
)
