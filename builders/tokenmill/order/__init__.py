"""Order is arithmetic: row *n* is a pure function of the data's shape, the options and *n*.

Saved states depend on every bit of these results, so golden tests pin them. Nothing here uses a
NumPy or Python random generator, and the order of rows uses no float.
"""

from tokenmill.order.capped_mix import CappedMix
from tokenmill.order.mix import Mix
from tokenmill.order.permutation import derive_key, permute
from tokenmill.order.ranks import rank_slice
from tokenmill.order.shuffle import Shuffle
from tokenmill.order.weights import exact_weights

__all__ = ["CappedMix", "Mix", "Shuffle", "derive_key", "exact_weights", "permute", "rank_slice"]
