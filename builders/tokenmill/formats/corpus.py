"""What opening a path gives: token sequences by split and source, and how they were recognised."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction

from tokenmill.errors import UsageError
from tokenmill.formats.manifest import Manifest
from tokenmill.formats.protocol import Tokens
from tokenmill.formats.view import View
from tokenmill.splits import TRAIN, split_of
from tokenmill.storage.checksums import digest


@dataclass(frozen=True)
class Corpus:
    location: str  # pinned: absolute, or with its commit
    format: str
    evidence: str  # how the format and width were decided, for people
    splits: dict[str, dict[str, Tokens]]
    weights: dict[str, Fraction] | None = None
    tokenizer: str | None = None  # a location that `load_tokenizer` takes
    manifest: Manifest | None = None
    view: View | None = None  # a view has this in place of a manifest,
    base: "Corpus | None" = None  # and this is what it selects from
    parts: "dict[str, Corpus] | None" = None  # by source, if each was opened from its own path
    joined: "tuple[Corpus, ...]" = ()  # what a list of folders opened, whose sources are joined

    @property
    def origin(self) -> Manifest | None:
        """The manifest of the build that made these tokens, even if a view lies between."""
        return self.base.manifest if self.base else self.manifest

    def map(self, view: Callable[[Tokens], Tokens]) -> "Corpus":
        """Return the same splits and sources, with each source passed through `view`."""
        splits = {
            split: {name: view(tokens) for name, tokens in sources.items()}
            for split, sources in self.splits.items()
        }
        return replace(self, splits=splits)

    def all_tokens(self) -> list[Tokens]:
        """List every source of every split."""
        return [tokens for sources in self.splits.values() for tokens in sources.values()]

    def identity(self) -> str:
        """Hash the identities of all sources. A copy's manifest records this of its original."""
        return digest(" ".join(tokens.identity() for tokens in self.all_tokens()).encode())

    def split_named(self, split: str) -> str:
        """Return the name that this data has for a split, such as `validation` for `val`."""
        return split if self.splits.get(split) else split_of(split)

    def sources(self, split: str = TRAIN, source: str | None = None) -> dict[str, Tokens]:
        """Return all sources of a split in name order, or just the one named."""
        found = self.splits.get(self.split_named(split))
        if not found:
            raise UsageError(
                f"{self.location} has no split {split!r}. It has: {', '.join(self.splits)}."
            )
        if source is None:
            return dict(sorted(found.items()))
        if source not in found:
            raise UsageError(
                f"The {split} split of {self.location} has no source {source!r}. "
                f"It has: {', '.join(sorted(found))}."
            )
        return {source: found[source]}
