from collections import Counter

import numpy as np
import pytest

from tokenmill.curate.bands import Bands
from tokenmill.curate.sketches import band_keys, count_shared, join_groups, may_recur, run_hashes
from tokenmill.ragged import Ragged


def keys_of(rows, bands):
    runs = run_hashes(Ragged.from_rows(list(rows)), 8)
    return band_keys(runs, Ragged(runs.values[:0], 0 * runs.offsets), bands)


def test_equal_runs_and_no_others_have_equal_hashes():
    rng = np.random.default_rng(0)
    rows = [rng.choice([0, 1, 65_535], size) for size in (0, 3, 8, 2000, 9, 7, 0, 1, 1, 2, 2, 600)]
    found, pairs = run_hashes(Ragged.from_rows(rows), 8), set()
    for number, row in enumerate(rows):
        runs = [tuple(row[at : at + 8]) for at in range(max(len(row) - 7, min(len(row), 1)))]
        pairs |= set(zip(runs, found.row(number).tolist(), strict=True))
    assert len(pairs) == len({run for run, _ in pairs}) == len({value for _, value in pairs})


@pytest.mark.parametrize("length", [17, 200, 3000])
@pytest.mark.parametrize("threshold", [0.5, 0.8, 0.9])
def test_bands_bring_nearly_all_pairs_at_the_threshold_together(length, threshold):
    rng, bands = np.random.default_rng(0), Bands.for_threshold(threshold)
    long = rng.integers(0, 50_000, (400, length), np.uint16)
    whole = keys_of(long, bands)
    cut = keys_of(long[:, : 7 + int(np.ceil((length - 7) * threshold))], bands)
    assert (whole == cut).any(1).mean() > 0.96
    assert not (whole == np.roll(cut, 1, 0)).any()
    assert (keys_of(long[::-1].astype(np.int64), bands)[::-1] == whole).all()


def test_shared_values_and_groups_agree_with_sets():
    rng = np.random.default_rng(0)
    one, other = (np.unique(rng.integers(0, 300, size, np.uint64)) for size in (100, 200))
    assert count_shared(one, other) == len(set(one) & set(other))
    parents, links = np.arange(200), rng.integers(0, 200, (2, 150))
    join_groups(parents, *links)
    groups = [{number} for number in range(200)]
    for a, b in links.T:
        for member in (joined := groups[a] | groups[b]):
            groups[member] = joined
    for _ in range(8):
        parents = parents[parents]
    assert parents.tolist() == list(map(min, groups))


@pytest.mark.parametrize("fixed", range(5))
def test_every_hash_that_recurs_outside_the_fixed_parts_is_flagged_and_few_others(fixed):
    rng = np.random.default_rng(fixed)
    pool = rng.integers(0, 2**64, 40_000, np.uint64)
    parts = [rng.choice(pool, size) for size in (9000, 0, 700, 300)]
    counts = Counter(np.concatenate(parts).tolist())
    later = {value for part in parts[fixed:] for value in part.tolist()}
    wanted = np.array([counts[v] > 1 and v in later for v in np.concatenate(parts).tolist()])
    flags = np.concatenate(may_recur(parts, fixed))
    assert flags[wanted].all() and flags[~wanted].mean() < 0.1
