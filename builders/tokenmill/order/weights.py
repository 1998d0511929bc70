"""The weights of sources: how one is written, and what those that were asked for come to.

A weight is an exact fraction of at least 0. Only ratios matter, and 0 leaves a source out.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from fractions import Fraction

from tokenmill.errors import UsageError

Weight = float | str | Fraction
Weights = Mapping[str, Weight]


def exact_weight(name: str, weight: Weight) -> Fraction:
    """Read the weight of the source `name` as written: 0.1 is a tenth, not the nearest float."""
    try:
        text = str(weight)
        # Fraction would work out every digit of 1e999999999.
        if abs(int(text.lower().partition("e")[2] or 0)) <= 400 and (exact := Fraction(text)) >= 0:
            return exact
    except (ValueError, ZeroDivisionError):
        pass
    raise UsageError(f"The weight of {name!r} is {weight!r}; it must be a number of at least 0.")


def exact_weights(weights: Weights) -> dict[str, Fraction]:
    """Read weights as written, without scaling them to add up to 1. They cannot all be 0."""
    if not isinstance(weights, Mapping):
        raise UsageError(f"weights is {weights!r}; it must be a dict of source names to numbers.")
    exact = {name: exact_weight(name, weight) for name, weight in weights.items()}
    if not any(exact.values()):
        raise UsageError("Every weight is 0. Give at least one source a weight above 0.")
    return exact


def check_sources(names: Iterable[str], sources: Collection[str]) -> None:
    """Refuse the first of `names` that is no source."""
    for name in names:
        if name not in sources:
            raise UsageError(f"There is no source {name!r}. The sources are: {', '.join(sources)}.")


def override_weights(
    asked: Weights | None, sources: Collection[str], own: Weights | None = None
) -> dict[str, Fraction] | None:
    """Apply `--weight`: a source that is not named keeps its `own` weight, and needs one.

    None if there are no weights at all.
    """
    if not asked:
        return exact_weights(own) if own else None
    check_sources(asked, sources)
    weights = {**(own or {}), **asked}
    if missing := [name for name in sources if name not in weights]:
        raise UsageError(
            f"No weight is given for {', '.join(map(repr, missing))}. Give every source a weight "
            "(--weight NAME=W), or none; 0 leaves a source out."
        )
    return exact_weights(weights)


def replace_weights(
    asked: Weights,
    sources: Collection[str],
    groups: Mapping[str, Mapping[str, Fraction]] | None = None,
) -> dict[str, Fraction]:
    """Apply `weights=`: a source that is not named is left out, and is not in the result.

    A weight for one of `groups` is divided among the group's sources, in the ratios given there.
    """
    weights: dict[str, Fraction] = {}
    for name, weight in exact_weights(asked).items():
        if groups and name in groups and name not in sources:
            members = shares_of(groups[name])
            if not any(members.values()):
                members = dict.fromkeys(members, Fraction(1))
        else:
            check_sources([name], sources)
            members = {name: Fraction(1)}
        if twice := weights.keys() & members.keys():
            raise UsageError(f"weights names the source {min(twice)!r} twice. Keep one.")
        weights |= {member: weight * share for member, share in members.items()}
    return weights


def shares_of(weights: Mapping[str, Fraction | int]) -> dict[str, Fraction]:
    """Scale weights to add up to 1. If all are 0, so are their shares."""
    whole = sum(weights.values()) or 1
    return {name: Fraction(weight, whole) for name, weight in weights.items()}


def divide(total: int, weights: Mapping[str, Fraction | int]) -> dict[str, int]:
    """Give each source its share of `total`, rounded up."""
    return {name: math.ceil(total * share) for name, share in shares_of(weights).items()}


def capped_shares(
    weights: Mapping[str, Fraction], caps: Mapping[str, Fraction]
) -> dict[str, Fraction]:
    """Return shares in the ratios of `weights`, except that none is above its cap.

    What a capped source cannot take goes to the others in proportion. The caps of the sources that
    have a weight must add up to at least 1.
    """
    shares = dict.fromkeys(weights, Fraction(0))
    left, weight_left = Fraction(1), sum(weights.values())
    for name in sorted(filter(weights.get, weights), key=lambda name: caps[name] / weights[name]):
        shares[name] = min(caps[name], left * weights[name] / weight_left)
        left, weight_left = left - shares[name], weight_left - weights[name]
    return shares
