"""Find the documents that `dedup` removes, in three steps that are each cut into units.

`minhash.py` hashes the documents, `key_groups.py` groups the hashes by range, and `comparing.py`
checks the groups against the text. Each step leaves records, so a rerun resumes at any of them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.curate.key_groups import copies_in, group
from tokenmill.curate.minhash import Hashing, hash_documents
from tokenmill.formats.protocol import Offsets
from tokenmill.parallel.units import Spread


class Duplicates(NamedTuple):
    """The ranks of the documents that go, each with the rank of a twin that stays."""

    ranks: Offsets
    twins: Offsets
    similarities: NDArray[np.float64]
    is_exact: NDArray[np.bool_]
    capped: int  # documents that stay, and had more candidates than were compared


def do_part(job: Hashing, work: str, spread: Spread) -> str:
    """Do a share of the hashing or, if all of that was done before, of the grouping. Say which."""
    units = job.units()
    if all(unit.record.exists() for unit in units):
        group(job, units, work, spread)
        return "grouped"
    hash_documents(job, units, spread)
    return "hashed"


def find_duplicates(job: Hashing, threshold: float, work: str, spread: Spread) -> Duplicates:
    found = _with_any_twin(job, threshold, work, spread)
    if not job.only_with_fixed:
        return found
    goes = found.twins < job.first_removable  # exact copies are found among the others too
    ranks, twins, similarities, is_exact, capped = found
    return Duplicates(ranks[goes], twins[goes], similarities[goes], is_exact[goes], capped)


def _with_any_twin(job: Hashing, threshold: float, work: str, spread: Spread) -> Duplicates:
    hash_documents(job, units := job.units(), spread)
    buckets = group(job, units, work, spread)
    copies = np.concatenate(list(map(copies_in, buckets)))
    ranks, twins = copies["rank"], copies["original"].copy()
    similarities, is_exact = np.ones(len(copies)), np.ones(len(copies), np.bool_)
    if job.bands is None:
        return Duplicates(ranks, twins, similarities, is_exact, 0)

    from tokenmill.curate.comparing import compare

    near, capped = compare(job, buckets, threshold, work, spread)
    # If a copy's original goes too, the copy takes that one's twin and similarity.
    is_exact = ~np.isin(twins, near["rank"])
    followed = near[near["rank"].searchsorted(twins[~is_exact])]
    twins[~is_exact], similarities[~is_exact] = followed["twin"], followed["similarity"]
    return Duplicates(
        np.append(ranks, near["rank"]),
        np.append(twins, near["twin"]),
        np.append(similarities, near["similarity"]),
        np.append(is_exact, np.zeros(len(near), np.bool_)),
        capped,
    )
