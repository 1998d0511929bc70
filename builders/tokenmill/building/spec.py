"""`BuildSpec`: every argument of a build, checked once, where it comes in."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from tokenmill.building.widening import KnownTypes
from tokenmill.counts import parse_count, parse_part
from tokenmill.documents import ReadOptions
from tokenmill.documents.kept import Keep, parse_keep
from tokenmill.errors import UsageError
from tokenmill.report import flag

SHARD_TOKENS = 100_000_000
VAL_RATIO = 0.01
VAL_TOKENS = 10_000_000

# The fields that decide which documents go into which shard. A manifest records them.
SHARDING = (
    *("tokens", "in_order", "seed", "val_ratio", "val_tokens", "bos", "shard_tokens"),
    *("no_eos", "add_eos", "allow_special"),
)
_SWITCHES = {
    *("in_order", "train_on_all", "partial", "overwrite"),
    *("bos", "no_bos", "add_eos", "no_eos"),
}


@dataclass(frozen=True)
class BuildSpec:
    """The options of a build, named as the keywords of `tokenmill.build` are."""

    # What to read.
    inputs: Sequence[Any] = ()
    source: Mapping[str, Any] = field(default_factory=dict)
    weight: Mapping[str, Any] = field(default_factory=dict)
    recipe: str | None = None
    config: str | None = None
    subset: str | None = None
    partial: bool = False
    data_dir: str | None = None
    argument: Mapping[str, Any] = field(default_factory=dict)
    trust_remote_code: bool = False
    file_splits: Any = None
    eos_id: int | None = None  # of token files that have no index
    keep: Keep = ()
    known_types: KnownTypes = field(default_factory=KnownTypes)  # no keyword: see `widening`
    reading: ReadOptions = field(default_factory=ReadOptions)
    on_error: str | None = None  # as it was given, since even "fail" overrides a recipe's rule

    # How much of it, and for which split.
    tokens: int | None = None
    in_order: bool = False
    seed: int = 0  # only a recipe sets it
    whole_units: bool = False  # fill the budget as release 0.2 did; no keyword: see `begun`
    read_by_0_2: frozenset[str] | None = None  # the files, if that release began it; see `begun`
    val_ratio: float = VAL_RATIO
    val_tokens: int | None = None
    train_on_all: bool = False
    exact: bool = False  # copy every document, even one that is held out too; it has no flag

    # How to store it.
    tokenizer: Any = None
    eos: str | None = None
    bos: bool | None = None  # None follows the tokenizer's template, until `make_build` settles it
    no_bos: bool = False
    no_eos: bool = False
    add_eos: bool = False  # to documents that come as ids
    chat_template: str | None = None  # a file, or "none"
    allow_dropped: Sequence[str] = ()  # what a conversation may lose: fields, roles, "reasoning"
    allow_special: Sequence[str] = ()
    dtype: Any = None
    shard_tokens: int = SHARD_TOKENS

    # Where the work runs. None of these changes a byte of the result.
    workers: int | None = None
    ray: str | None = None
    part: tuple[int, int] | None = None
    overwrite: bool = False

    @classmethod
    def from_arguments(cls, **given: Any) -> "BuildSpec":
        """Take values as people write them (`"400M"`, a `Path`, `"0/8"`), and check them."""
        for name in ("source", "weight", "argument"):
            if not isinstance(given.get(name), Mapping | None):
                raise UsageError(f"`{name}` is a dict by name, not a {type(given[name]).__name__}.")
        names = ["completion", *(each.name for each in fields(ReadOptions))]
        reading = {name: given.pop(name) for name in names if name in given}
        given["on_error"] = reading.get("on_error")
        reading = {name: value for name, value in reading.items() if value is not None}
        values = {name: value for name, value in given.items() if value is not None}
        values.setdefault("reading", ReadOptions.from_flags(**reading))
        for name in values.keys() & {"tokens", "val_tokens", "shard_tokens", "workers"}:
            values[name] = parse_count(values[name], flag(name))
        for name in values.keys() & {"recipe", "data_dir", "chat_template"}:
            values[name] = os.fspath(values[name])
        for name in values.keys() & _SWITCHES:
            values[name] = bool(values[name])
        values["val_ratio"] = check_val_ratio(given.get("val_ratio", VAL_RATIO))
        values["keep"] = parse_keep(values.get("keep", ()))
        for name in ("allow_special", "allow_dropped"):
            values[name] = _parse_strings(values.get(name, ()), flag(name))
        if values.get("no_bos"):
            values.setdefault("bos", False)
        if "part" in values:
            values["part"] = parse_part(values["part"])
        spec = cls(**values)
        spec._refuse_conflicts()
        return spec

    def _refuse_conflicts(self) -> None:
        if not (self.inputs or self.source or self.recipe):
            raise UsageError(
                "There is nothing to build. Name a file, a folder, a loader or --recipe."
            )
        if self.recipe and (self.inputs or self.source):
            raise UsageError("A recipe names its own inputs. Pass --recipe, or inputs, not both.")
        if self.bos and self.no_bos:
            raise UsageError("--bos adds the token that --no-bos leaves out. Pass one of them.")
        if self.no_eos and self.eos is not None:
            raise UsageError("--eos names the token that --no-eos leaves out. Pass one of them.")
        if self.no_eos and self.add_eos:
            raise UsageError("--add-eos adds the token that --no-eos leaves out. Pass one of them.")
        if self.ray and self.part:
            raise UsageError("--ray and --part are two ways to spread one build. Choose one.")
        if self.part and self.tokens:
            raise UsageError(
                "--part cannot be used with --tokens, whose cut depends on earlier units. "
                "Use --ray, or name fewer files."
            )

    def every_input(self) -> list[Any]:
        """List the plain inputs, and those of every source."""
        values = [*self.inputs, *self.source.values()]
        return [one for v in values for one in (v if isinstance(v, list | tuple) else [v])]

    def subset_or_config(self) -> str | None:
        """Name the part to read, of an input whose configs are its subsets."""
        if None not in (self.subset, self.config) and self.subset != self.config:
            raise UsageError("For this input, --subset and --config mean the same. Pass one.")
        return self.config if self.subset is None else self.subset

    def sharding(self) -> dict[str, Any]:
        """Return the options that decide which documents go into which shard."""
        return {name: getattr(self, name) for name in SHARDING}


def check_val_ratio(ratio: object) -> float:
    if not isinstance(ratio, int | float) or not 0 <= ratio < 1:
        raise UsageError(f"--val-ratio is {ratio!r}; it must be at least 0 and less than 1.")
    return float(ratio)


def _parse_strings(given: Any, name: str) -> Sequence[str]:
    strings = given if isinstance(given, list | tuple | set | frozenset) else [given]
    if not all(isinstance(each, str) for each in strings):
        raise UsageError(f"{name} is {given!r:.100}; it must be a string, or a list of them.")
    return sorted(set(strings)) or ()
