"""The bars of a chart are held to data whose spread is known."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenmill
from tokenmill.pages.sample import sample_columns
from tokenmill.pages.spread import MOST_BARS, in_order, spread_of
from tokenmill.tokens.open import open_corpus


def bars(values):
    labels, bins = in_order(np.asarray(values))
    return dict(zip(labels, np.bincount(bins).tolist(), strict=True))


def test_a_uniform_integer_score_is_flat_and_in_order():
    assert [*bars(np.tile(np.arange(16), 9)).items()] == [(str(n), 9) for n in range(16)]
    assert [*bars([3, 3, 3, 1, 4, 4]).items()] == [("1", 1), ("2", 0), ("3", 3), ("4", 2)]
    assert bars(np.arange(100)) == {f"{n} to {n + 4}": 5 for n in range(0, 100, 5)}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_value_on_an_edge_is_in_the_bar_that_starts_there(dtype):
    found = bars((np.arange(100) / 100).astype(dtype))
    assert set(found.values()) == {5} and "0.7 to under 0.75" in found


def test_outliers_get_bars_of_their_own():
    found = bars([-1e9, *np.arange(100) / 100, 1e12, 1e300])
    assert (found["under 0"], found["1 or more"], found["0.5 to under 0.55"]) == (1, 2, 5)


def test_a_long_tail_gets_ranges_that_grow():
    found = bars(np.append(np.arange(100), np.arange(100, 100_000, 1000)))
    assert (found["20 to 49"], found["50 to 99"], found["10,000 to 19,999"]) == (30, 50, 10)


def test_large_numbers_and_times_are_spelled_in_full():
    assert bars(1_700_000_000 + np.arange(0, 10**6, 1000))["1,700,000,000 to 1,700,049,999"] == 50
    days = np.arange("2020-01-01", "2021-01-01", dtype="M8[D]").astype("M8[us]")
    assert [*bars(days).items()][:2] == [("2020-01", 31), ("2020-02", 29)]
    assert bars(days[:2]) == {"2020-01-01": 1, "2020-01-02": 1}


@pytest.mark.parametrize("seed", range(20))
def test_any_numbers_fill_a_few_ascending_bars(seed):
    rng = np.random.default_rng(seed)
    choices = [
        rng.integers(0, 2**64, 300, np.uint64),
        np.uint64(2**64 - 1) - rng.integers(0, 20 + seed, 300, np.uint64),
        rng.integers(-128, 128, 300, np.int8),
        rng.standard_cauchy(300) * 10.0 ** rng.integers(-300, 300),
        1 + rng.integers(0, 99, 300) * 2.0**-52,
    ]
    labels, bins = in_order(np.sort(choices[seed % 5]))
    assert 1 < len(set(labels)) == len(labels) <= MOST_BARS
    assert (bins[0], bins[-1]) == (0, len(labels) - 1) and (np.diff(bins) >= 0).all()


def test_a_small_last_source_is_in_the_sample_at_its_true_share(tmp_path):
    for name, count in (("a", 200_000), ("b", 4000)):
        n = np.arange(count)
        ids = pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32), n.astype(np.int32))
        columns = {"input_ids": ids, "kind": [name] * count, "score": n % 10}
        columns["some"] = pa.array(n % 2 / 2, mask=n % 4 == 0)
        columns["lid"] = pa.StructArray.from_arrays([pa.array(n % 2)], ["sure"])
        pq.write_table(pa.table(columns), tmp_path / f"{name}.parquet")
    files = {name: tmp_path / f"{name}.parquet" for name in "ab"}
    data = tokenmill.build(None, tmp_path / "d", source=files, keep="*")
    sample = sample_columns(open_corpus(data).sources())
    found = {
        name: {bar.label: bar.documents for bar in spread_of(sample, name).bars}
        for name in ("kind", "score", "some", "lid.sure")
    }
    assert found["kind"] == pytest.approx({"a": 200_000, "b": 4000})
    assert found["score"] == pytest.approx({str(n): 20_400 for n in range(10)}, rel=0.02)
    assert found["lid.sure"] == pytest.approx({"0": 102_000, "1": 102_000}, rel=0.02)
    wanted = {"0.0": 51_000, "0.5": 102_000, "null or not finite": 51_000}
    assert found["some"] == pytest.approx(wanted, rel=0.02)
    assert len(sample.documents) < 21_000 and sample.documents[-1] == 3999
