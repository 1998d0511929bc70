"""How a MinHash sketch is divided into bands, for a threshold of similarity."""

from dataclasses import dataclass

BINS = 128
MAX_CANDIDATES = 32  # the most documents of its buckets that one is compared with

_MOST_MISSED = 0.02  # of the pairs that are just at the threshold


@dataclass(frozen=True)
class Bands:
    """Two documents are compared if their sketches agree in all `rows` bins of any one band.

    One more band is a hash of all the shingles. So documents that fold to the same words are always
    compared, even among so many pages of one template that the other buckets are full.
    """

    rows: int

    @classmethod
    def for_threshold(cls, threshold: float) -> "Bands":
        """Choose the longest bands that still bring nearly every pair at the threshold together."""
        missed = {r: (1 - threshold**r) ** (BINS // r) for r in range(1, BINS + 1)}
        return cls(max(rows for rows in missed if missed[rows] <= _MOST_MISSED))

    def __len__(self) -> int:
        return BINS // self.rows + 1
