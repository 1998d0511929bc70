from fractions import Fraction

import numpy as np
import pytest

from tokenmill import UsageError
from tokenmill.order.weights import (
    divide,
    exact_weights,
    override_weights,
    replace_weights,
    shares_of,
)

SOURCES = ["code", "web"]


def test_weights_are_read_as_written():
    given = {"a": 0.1, "b": "1/3", "c": np.float32(0.1), "d": "2e-3", "e": 0}
    tenth = Fraction(1, 10)
    assert list(exact_weights(given).values()) == [tenth, Fraction(1, 3), tenth, tenth / 50, 0]


@pytest.mark.parametrize("bad", [-1, float("nan"), float("inf"), "x", "1/0", "1e999999999", None])
def test_a_bad_weight_is_named(bad):
    with pytest.raises(UsageError, match="'code'"):
        exact_weights({"web": 1, "code": bad})


def test_weights_cannot_all_be_zero():
    with pytest.raises(UsageError, match="Every weight is 0"):
        exact_weights({"web": 0})


def test_an_override_keeps_the_weights_that_it_does_not_name():
    own = {"code": Fraction(1), "web": Fraction(3)}
    assert override_weights({"web": "1/2"}, SOURCES, own) == {"code": 1, "web": Fraction(1, 2)}
    assert override_weights({"web": 0}, SOURCES, own) == {"code": 1, "web": 0}
    assert override_weights({}, SOURCES, own) == own
    assert override_weights(None, SOURCES) is None
    with pytest.raises(UsageError, match="No weight is given for 'code'"):
        override_weights({"web": 1}, SOURCES)


def test_a_replacement_leaves_out_the_sources_that_it_does_not_name():
    assert replace_weights({"web": 2}, SOURCES) == {"web": 2}


def test_the_weight_of_a_group_is_divided_among_its_sources():
    groups = {"old": {"code": Fraction(10), "web": Fraction(30)}}
    assert replace_weights({"old": 8}, SOURCES, groups) == {"code": 2, "web": 6}
    with pytest.raises(UsageError, match="'web' twice"):
        replace_weights({"old": 8, "web": 1}, SOURCES, groups)


@pytest.mark.parametrize("resolve", [override_weights, replace_weights])
def test_an_unknown_source_is_named_beside_the_known_ones(resolve):
    with pytest.raises(UsageError, match=r"no source 'wbe'\. The sources are: code, web"):
        resolve({"code": 1, "wbe": 1}, SOURCES)


def test_shares_add_up_to_one_and_parts_are_rounded_up():
    assert shares_of({"a": 1, "b": 2}) == {"a": Fraction(1, 3), "b": Fraction(2, 3)}
    assert shares_of({"a": 0}) == {"a": 0}
    assert divide(10, {"a": 1, "b": 2, "c": 0}) == {"a": 4, "b": 7, "c": 0}
