"""Tell from samples how many bytes each id of a headerless file takes.

Read a sample as pairs of 16-bit numbers. If the ids are 16 bits wide, the two halves of a pair are
both ids, and are alike. If they are 32, the second half is zero or nearly so, because vocabularies
stop near a million. Pairs that are all zero fit any width, so they are no evidence.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.errors import DataError, UsageError

DTYPES: dict[int, np.dtype[Any]] = {2: np.dtype("<u2"), 4: np.dtype("<u4"), 8: np.dtype("<i8")}
REASONS = {
    2: "read as 32 bits, the ids would be past any vocabulary",
    4: "read as 16 bits, every other id would be zero or nearly so",
    8: "read as 32 bits, every other id would be zero",
}

_SMALL = 16  # the upper half of any 32-bit id below 2**20
_PLAIN = 32  # ids that it takes to contradict what someone stated


class UnknownWidthError(UsageError):
    """Only the user can say how wide the ids are."""


class WidthError(DataError):
    """The bytes do not fit the width that was given or assumed, and another `dtype` might.

    A caller that takes no `dtype` can pair `cause` with a way out of its own.
    """

    def __init__(self, cause: str, way_out: str) -> None:
        super().__init__(cause, way_out)
        self.cause, self.way_out = cause, way_out

    def __str__(self) -> str:
        return f"{self.cause} {self.way_out}"


class Verdicts(NamedTuple):
    widths: NDArray[np.int64]  # for each sample; 0 if it does not show
    plain: NDArray[np.bool_]  # whether the sample is clear enough to overrule a statement

    def contradict(self, dtype: np.dtype[Any]) -> NDArray[np.bool_]:
        # Two bytes of text look like one 16-bit id, so that denies no 8-bit width.
        shown = self.widths > (2 if dtype.itemsize == 1 else 0)
        differs: NDArray[np.bool_] = self.plain & shown & (self.widths != dtype.itemsize)
        return differs


def judge(samples: Sequence[bytes]) -> Verdicts:
    """Judge the width of each sample, which must start a multiple of 8 bytes into the ids."""
    size = max(8, -(-max(map(len, samples)) // 8) * 8)
    data = b"".join(sample.ljust(size, b"\0") for sample in samples)
    pairs = np.frombuffer(data, "<u4").reshape(len(samples), -1)
    low, high = pairs.astype(np.uint16), (pairs >> 16).astype(np.uint16)

    def count(mask: NDArray[np.generic]) -> NDArray[np.int64]:
        counts: NDArray[np.int64] = np.count_nonzero(mask, axis=1)
        return counts

    used, used_high = count(pairs), count(high)
    big_low, big_high = count(low >= _SMALL), count(high >= _SMALL)
    huge_low, huge_high = count(low >= 256), count(high >= 256)

    # One pair in fifty may break a rule, so that a few damaged ids do not hide the width.
    below_65536 = (used >= 4) & (used_high * 50 <= used)
    above_65536 = (used >= 8) & (big_high * 50 <= used) & (big_low * 2 >= used)
    # In 16 bits, a list such as "7,19,23" alternates with a small id too, but never with zero.
    has_zeros = (used - used_high) * 5 >= used
    above_65536 &= has_zeros | (count(high >= 5) == 0)
    four = below_65536 | above_65536
    eight = four & (count(pairs[:, 1::2]) * 50 <= used)
    alike = (big_high * 3 + 4 >= big_low) & (huge_high * 3 + 4 >= huge_low)
    impossible = (big_high * 4 >= used) | ((used >= 2) & (big_low * 4 <= used))
    two = (used > 0) & (used_high * 3 >= used) & alike & (impossible | (used >= _PLAIN))
    return Verdicts(
        np.select([eight, four, two], [8, 4, 2], 0), (used >= _PLAIN) & (has_zeros | ~four)
    )
