"""`tokenmill.mix`: steady weights for a budget of tokens, with a limit on repeats."""

import math
import os
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from tokenmill import storage
from tokenmill.counts import Count, Passes, parse_context, parse_count, parse_passes
from tokenmill.errors import UsageError
from tokenmill.order.weights import Weights, capped_shares, override_weights, replace_weights
from tokenmill.report import log, printable, table
from tokenmill.splits import TRAIN
from tokenmill.stream.inputs import Data, OpenedSource, by_source, open_inputs
from tokenmill.stream.packing.packers import default_packing
from tokenmill.stream.source import Context
from tokenmill.stream.spec import StreamSpec
from tokenmill.stream.start import make_cutters

_SPARE_ROWS = 2  # a stream keeps each source within 1.7 rows of its share


class MixWeights(dict[str, float]):
    """Each source's share, as `weights=` takes it. It prints as a table.

    `available` has the tokens that each source holds, `tokens` those that the run would train on,
    and `passes` how often it would read each source.
    """

    def __init__(
        self,
        shares: Mapping[str, Fraction],
        available: dict[str, int],
        a_pass: Mapping[str, int],
        budget: int,
    ) -> None:
        super().__init__({name: float(share) for name, share in shares.items()})
        self.available = available
        self.tokens = {name: round(share * budget) for name, share in shares.items()}
        self.passes = {n: float(share * budget / (a_pass[n] or 1)) for n, share in shares.items()}

    def __repr__(self) -> str:
        rows = [
            [
                printable(name),
                *(f"{counts[name]:,}" for counts in (self.available, self.tokens)),
                f"{share:.2%}",
                f"{self.passes[name]:.2f}",
            ]
            for name, share in self.items()
        ]
        return table([["source", "tokens held", "tokens read", "share", "passes"], *rows])


def mix(
    path: Data,
    *,
    tokens: Count,
    max_passes: Passes | Mapping[str, Passes] = 4,
    weight: Weights | None = None,
    context_size: Count | None = None,
    packing: str | Mapping[str, str | None] | None = None,
    overlong: str | Mapping[str, str | None] | None = None,
    dtype: str | None = None,
    eos_id: int | None = None,
    partial: bool = False,
) -> MixWeights:
    """Choose weights for a run of `tokens` in which no source is read more than `max_passes` times.

    They are as near as they can be to `weight`, or to equal shares. `path` is what `TokenStream`
    takes. If the datasets of a list share a source's name, each is named after its folder, and the
    stream must get them as a dict. With `context_size`, a pass is the rows that a stream with that
    `packing` and `overlong` would cut.
    """
    budget = parse_count(tokens, "--tokens")
    context = None if context_size is None else parse_context(context_size)
    cutting: dict[str, Any] = {"packing": packing, "overlong": overlong}
    if context:
        cutting["context_size"] = context
    elif packing or overlong:
        raise UsageError("--packing and --overlong say how rows are cut. Pass --context-size too.")
    spec = StreamSpec.parse(split=TRAIN, dtype=dtype, eos_id=eos_id, partial=partial, **cutting)
    sources = open_inputs(_named(path, spec), spec)
    wanted, most = _wanted(sources, weight), {}
    a_pass = _tokens_in_a_pass(sources, spec, context, wanted)
    limits: list[Passes | None] = by_source(sources, max_passes)
    for source, given in zip(sources, limits, strict=True):
        if (passes := parse_passes(given, "--max-passes")) is None:
            raise UsageError(f"max_passes has no limit for {source.name!r}. Give each source one.")
        most[source.name] = passes * a_pass[source.name]
        if context:
            rows = math.floor(passes * (a_pass[source.name] // context)) - _SPARE_ROWS
            most[source.name] = Fraction(max(rows, 0) * context)
    if (offered := sum(most[name] for name in most if wanted[name])) < budget:
        held = sum(a_pass[name] for name in a_pass if wanted[name])
        raise UsageError(
            f"The data gives at most {int(offered):,} tokens within --max-passes, and --tokens is "
            f"{budget:,}, which is {budget / (held or 1):.2f} passes over all of it. Lower "
            "--tokens, raise --max-passes, or add data."
        )
    shares = capped_shares(wanted, {name: limit / budget for name, limit in most.items()})
    available = {source.name: len(source.tokens) for source in sources}
    return MixWeights(shares, available, a_pass, budget)


def _tokens_in_a_pass(
    sources: list[OpenedSource],
    spec: StreamSpec,
    context: int | None,
    wanted: Mapping[str, Fraction],
) -> dict[str, int]:
    """Count each source's rows times `context`, or its tokens if there is no context."""
    counts = {source.name: len(source.tokens) for source in sources}
    if context is None:
        for source in sources:
            if wanted[source.name] and default_packing(source.tokens) in ("windows", "rows"):
                raise UsageError(
                    f"The source {source.name!r} is stored as rows, so what a pass over it "
                    "gives depends on the context. Pass --context-size."
                )
        return counts
    steady = Context(context, context)
    for cutter in make_cutters(sources, spec)[0]:
        if wanted[cutter.input.name]:
            counts[cutter.input.name] = cutter.record([steady]).rows(steady) * context
    return counts


def _named(path: Data, spec: StreamSpec) -> Data:
    """Name a list's datasets if a stream would otherwise join sources that have one name."""
    if not isinstance(path, list | tuple) or len(path) < 2:
        return path
    names = [source.name for each in path for source in open_inputs(each, spec)]
    if len(set(names)) == len(names):
        return path
    named = {os.path.basename(os.fspath(each).rstrip("/")): each for each in path}
    if len(named) < len(path):
        raise UsageError(
            "Two of these datasets have the same name. Give `tokenmill.mix` a dict of names to "
            "paths, or link to one of them under another name."
        )
    data = {name: storage.shown(os.fspath(each)) for name, each in named.items()}
    log.warning("These datasets share a source's name. Give the stream data=%s.", data)
    return named


def _wanted(sources: list[OpenedSource], weight: Weights | None) -> dict[str, Fraction]:
    """Return each source's wanted weight. That of a dataset is divided equally among its own."""
    names = [source.name for source in sources]
    if not weight:
        return dict.fromkeys(names, Fraction(1))
    datasets: dict[str, dict[str, Fraction]] = {}
    for source in sources:
        datasets.setdefault(source.entry, {})[source.name] = Fraction(1)
    given = override_weights(replace_weights(weight, names, datasets), names)
    assert given is not None
    return {name: given[name] for name in names}
