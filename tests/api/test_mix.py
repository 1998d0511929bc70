import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenmill
from tests.support.array_tokens import ArrayTokens
from tests.support.loading import write_ids
from tokenmill import TokenStream, UsageError


def data_of(*sizes):
    return {f"s{n}": ArrayTokens(np.ones(size, np.uint16)) for n, size in enumerate(sizes)}


@given(
    st.lists(st.tuples(st.integers(500, 50_000), st.integers(1, 9)), min_size=1, max_size=6),
    st.floats(0.05, 0.9),
    st.sampled_from([1, 2.5, 4]),
)
def test_it_agrees_with_a_linear_program_and_no_source_passes_its_cap(sources, fullness, passes):
    linprog = pytest.importorskip("scipy.optimize").linprog
    sizes, wanted = np.array(sources).T
    data, budget = data_of(*sizes), int(sizes.sum() * passes * fullness) // 8 * 8
    asked = {
        "tokens": budget,
        "max_passes": passes,
        "weight": dict(zip(data, wanted.tolist(), strict=True)),
    }
    # The least factor by which any share must exceed its wanted weight.
    count = len(sizes)
    best = linprog(
        [0] * count + [1],
        np.hstack([np.eye(count), -wanted[:, None]]),
        np.zeros(count),
        [[1] * count + [0]],
        [1],
        [*((0, passes * size / budget) for size in sizes), (0, None)],
    )
    assert list(tokenmill.mix(data, **asked).values()) == pytest.approx(best.x[:-1], abs=1e-7)
    weights = tokenmill.mix(data, **asked, context_size=8)
    plan = TokenStream(data, 8, 1, weights=weights, eos_id=0).plan(budget // 8)
    assert max(plan.passes.values()) <= passes


def test_shares_are_equal_until_a_source_would_repeat_too_often():
    found = tokenmill.mix(data_of(100, 10_000, 20_000), tokens=4000)
    assert found == {"s0": 0.1, "s1": 0.45, "s2": 0.45}
    assert found.passes == {"s0": 4, "s1": 0.18, "s2": 0.09}
    assert repr(found).split("\n")[1].split() == ["s0", "100", "400", "10.00%", "4.00"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"tokens": 1201}, r"at most 1,200 tokens.*4\.00 passes"),
        ({"tokens": 500, "weight": {"s0": 1, "s1": 0}}, "at most 400 tokens"),
        ({"tokens": 5, "weight": {"s0": 1}}, "No weight is given for 's1'"),
        ({"tokens": 5, "max_passes": {"s0": 1}}, "no limit for 's1'"),
    ],
)
def test_what_the_data_cannot_meet_is_refused(flags, words):
    with pytest.raises(UsageError, match=words):
        tokenmill.mix(data_of(100, 200), **flags)


def test_the_command_names_datasets_after_their_folders(cli, tmp_path):
    paths = {name: tmp_path / name for name in ("web", "wiki")}
    for path, size in zip(paths.values(), (90_000, 1000), strict=True):
        write_ids(path / "train.bin", size)
    flags = "--tokens", "10k", "--max-passes", 2, "--dtype", "uint16", "--json"
    done = cli("mix", *paths.values(), *flags)
    weights = json.loads(done.stdout)
    assert "data={'web': " in done.stderr
    assert weights == {"web": 0.8, "wiki": 0.2}
    assert (
        TokenStream(paths, 10, 10, weights=weights, dtype="uint16").plan(100).tokens["wiki"] == 2000
    )


def test_a_list_whose_sources_differ_in_name_gives_weights_for_the_same_list(tmp_path):
    paths = []
    for name, size in {"web": 90_000, "news": 1000}.items():
        write_ids(file := tmp_path / name / "ids.bin", size)
        options = {"source": {name: file}, "dtype": "uint16", "eos_id": 1, "no_eos": True}
        paths.append(tokenmill.build(None, tmp_path / f"week of {name}", **options).path)
    weights = tokenmill.mix(paths, tokens="10k", max_passes=2)
    assert TokenStream(paths, 10, 10, weights=weights).plan(100).tokens["news"] == 2000


@pytest.mark.parametrize("is_stored_in_rows", [True, False])
def test_a_pass_is_the_rows_that_the_packing_gives(is_stored_in_rows):
    small = np.ones((50, 15), np.uint16)
    ids = ArrayTokens(small) if is_stored_in_rows else ArrayTokens(small.ravel(), [15] * 50)
    data = data_of(100_000) | {"small": ids}
    cut = {"eos_id": 0, "packing": None if is_stored_in_rows else {"small": "windows"}}
    weights = tokenmill.mix(data, tokens=8000, max_passes=2, context_size=8, **cut)
    passes = TokenStream(data, 8, 1, weights=weights, **cut).plan(1000).passes["small"]
    assert 1.9 < passes <= 2 and weights.passes["small"] == pytest.approx(passes, abs=0.04)
    with pytest.raises(UsageError, match="--context-size"):
        tokenmill.mix(data, tokens=8000, **cut)


def test_stored_rows_need_a_context():
    with pytest.raises(UsageError, match=r"'rows'.*--context-size"):
        tokenmill.mix({"rows": ArrayTokens(np.ones((50, 15), np.uint16))}, tokens=100)
