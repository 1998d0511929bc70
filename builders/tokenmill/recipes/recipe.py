"""A recipe as a value, checked when it is made. Nothing here touches a disk or a network."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from tokenmill.documents import Filter, ReadOptions
from tokenmill.documents.kept import Keep
from tokenmill.errors import UsageError
from tokenmill.formats.manifest import NAME
from tokenmill.order.weights import Weight, Weights, check_sources, exact_weight, override_weights

LAST = "last"

Location = str | os.PathLike[str]

_NO_OPTIONS = ReadOptions()


@dataclass(frozen=True)
class Source:
    name: str
    files: tuple[str, ...] = ()  # files, folders, globs or URLs; in `repo`, if there is one
    repo: str | None = None
    revision: str | None = None
    config: str | None = None
    weight: Fraction | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    filters: tuple[Filter, ...] = ()
    holdout: tuple[str, ...] | None = None  # globs, or (LAST,)
    order: str | None = None  # "sorted" or "shuffled" fixes the order of the files
    domain: str | None = None  # its folder under `data_dir` and its key in a file of splits
    license: str | None = None
    keep: Keep = ()
    named: tuple[str, ...] | None = None  # read just these, in order; a name is never a glob
    train_on_all: bool = False  # no file is held out for its name, or for its split in a card
    other_holdout: tuple[str, ...] = ()  # globs of files, such as a test set, that no split stores


@dataclass(frozen=True)
class Recipe:
    name: str
    sources: tuple[Source, ...]
    seed: int = 0
    tokenizer: str | None = None
    folder: str | None = None  # what relative `files` start from; None is the working directory
    chat_template: str | None = None  # a file, or "none"

    def __post_init__(self) -> None:
        if not self.sources:
            raise UsageError("There is nothing to read. Name an input, a --source or a --recipe.")
        seen: dict[str, str] = {}
        for source in self.sources:
            check_name(source.name, "A source's name")
            if (other := seen.get(source.name.casefold())) is not None:
                raise UsageError(
                    f"The sources {other!r} and {source.name!r} would share a folder. Rename one."
                )
            seen[source.name.casefold()] = source.name

    @property
    def weights(self) -> dict[str, Fraction] | None:
        """Give the weights as written, not scaled. Either every source has one or none has."""
        given = {source.name: source.weight for source in self.sources if source.weight is not None}
        return override_weights(given, [source.name for source in self.sources])

    def with_options(
        self,
        weights: Weights | None = None,
        options: ReadOptions | None = None,
        only: Sequence[str] | None = None,
        keep: Keep = (),
        on_error: str | None = None,
    ) -> "Recipe":
        """Apply `--weight`, `--keep` and the reading flags that are given. `only` picks sources.

        `on_error` comes apart from `options`, which cannot tell a given "fail" from its default.
        """
        check_sources([*(weights or ()), *(only or ())], [source.name for source in self.sources])
        flags = {
            name: value
            for name, value in dataclasses.asdict(options or _NO_OPTIONS).items()
            if value != getattr(_NO_OPTIONS, name)
        }
        if on_error is not None:
            flags["on_error"] = on_error
        if "messages" in flags:  # the flags then say whether that field has a prompt
            flags.setdefault("prompt", None)
        sources = tuple(
            dataclasses.replace(
                source,
                weight=weight_of(source.name, (weights or {}).get(source.name, source.weight)),
                options=dataclasses.replace(source.options, **flags),
                keep=keep or source.keep,
            )
            for source in self.sources
            if only is None or source.name in only
        )
        return dataclasses.replace(self, sources=sources)

    def with_files(self, names: Sequence[str]) -> "Recipe":
        """Read these files of each source, as named from its root, and hold nothing out."""
        if isinstance(names, str) or not names or not all(isinstance(n, str) and n for n in names):
            raise UsageError(f"files is {names!r:.100}; it must be a list of file names.")
        sources = (dataclasses.replace(source, named=tuple(names)) for source in self.sources)
        return dataclasses.replace(self, sources=tuple(sources))


def from_inputs(
    inputs: Sequence[Location],
    sources: Mapping[str, Location | Sequence[Location]] | None = None,
    *,
    config: str | None = None,
    options: ReadOptions = _NO_OPTIONS,
) -> Recipe:
    """Make the recipe that a command line stands for. Plain inputs make the source `default`."""
    named = {name: _locations(value) for name, value in (sources or {}).items()}
    if plain := _locations(inputs):
        named["default"] = plain + named.get("default", ())
    if empty := [name for name, files in named.items() if not files]:
        raise UsageError(f"The source {empty[0]!r} names no files.")
    made = (Source(name, files, config=config, options=options) for name, files in named.items())
    return Recipe("inputs", tuple(made))


def weight_of(name: str, weight: Weight | None) -> Fraction | None:
    return None if weight is None else exact_weight(name, weight)


def check_name(name: str, what: str) -> None:
    if not isinstance(name, str) or not NAME.fullmatch(name) or name.endswith("."):
        raise UsageError(
            f"{what} is {name!r}. It names a folder, so use up to 100 letters, digits and _ . + -, "
            "with none of . + - first and no dot last."
        )


def _locations(value: Location | Sequence[Location]) -> tuple[str, ...]:
    listed = [value] if isinstance(value, str | os.PathLike) else value
    return tuple(os.fspath(location) for location in listed)
