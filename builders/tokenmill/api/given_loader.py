"""A loader as `export` and `push` were given it: its builders, its shards, and its description."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tokenmill import catalogue
from tokenmill.cards import About
from tokenmill.errors import UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.hf.load import loader_builder, loader_name
from tokenmill.hf.lookup import builder_class
from tokenmill.report import flag
from tokenmill.tokens.open import open_corpus

if TYPE_CHECKING:  # token data is exported without the readers of text, which are slow to import
    from tokenmill.building.build import Build

_BUILD_FLAGS = {"data_dir", "eos", "val_ratio", "file_splits"}
_PLAIN_BUILD_FLAGS = {"eos", "val_ratio", "text_field"}


@dataclass(frozen=True)
class GivenLoader:
    value: Any  # a bundled name, a script or its folder, a builder class, or a recipe file
    trusted: bool
    arguments: Mapping[str, Any]
    tokenizer: Any = None
    config: str | None = None  # of a plain script. Ours have configs for the shape of rows.

    @functools.cached_property
    def _class(self) -> Any:
        return builder_class(self.value, self.trusted)[0]

    @property
    def name(self) -> str:
        return loader_name(self.value)

    @property
    def is_plain(self) -> bool:
        """Whether the loader extends only the builders of `datasets`."""
        from tokenmill.hf.base import LoaderBuilder

        return not issubclass(self._class, LoaderBuilder)

    @property
    def has_tokens(self) -> bool:
        from tokenmill.hf.base import TokensBuilder

        return issubclass(self._class, TokensBuilder)

    def with_own_config(self, configs: Sequence[str]) -> tuple["GivenLoader", list[str]]:
        """Give a plain script its own config out of `configs`, and return the others too."""
        known = [each.name for each in self._class.BUILDER_CONFIGS] if self.is_plain else []
        own = [name for name in configs if name in known]
        if len(own) > 1:
            raise UsageError(
                f"{own[0]} and {own[1]} are different data of {self.name}. Take one at a time."
            )
        rest = [name for name in configs if name not in own]
        return replace(self, config=own[0] if own else None), rest

    def builder(self, config: str | None = None, **more: Any) -> Any:
        arguments = {**self.arguments, **more}
        if self.is_plain:
            arguments = {k: v for k, v in arguments.items() if k not in _PLAIN_BUILD_FLAGS}
        return loader_builder(
            self.value, config or self.config, trust_remote_code=self.trusted, **arguments
        )

    def about(self) -> About:
        builder = self.builder()
        own = "" if self.is_plain else builder.TOKENIZER or ""
        facts = (getattr(builder.info, name) for name in About._fields[:-1])
        public = os.path.basename(own) if os.path.isabs(own) else own
        return About(*(str(fact or "") for fact in facts))._replace(tokenizer=public)

    def stored(self) -> Corpus:
        """Open the tokens that a loader of tokens reads."""
        builder = self.builder()
        corpus: Corpus = builder.corpus()
        return replace(corpus, tokenizer=corpus.tokenizer or builder.own_tokenizer())

    def to_build(self, folder: str, **flags: Any) -> "Build":
        """Plan a build of this loader. Some of the loader's arguments become the build's flags."""
        from tokenmill.api.build import prepare
        from tokenmill.building.spec import BuildSpec
        from tokenmill.documents import ReadOptions

        arguments = dict(self.arguments)
        flags |= {name: arguments.pop(name) for name in _BUILD_FLAGS & arguments.keys()}
        if self.is_plain and "text_field" in arguments:
            flags["reading"] = ReadOptions(arguments.pop("text_field"))
        spec = BuildSpec.from_arguments(
            inputs=[self.value],
            config=self.config,
            tokenizer=self.tokenizer,
            argument=arguments,
            trust_remote_code=self.trusted,
            **flags,
        )
        return prepare(spec, folder)


def built(build: "Build", folder: str) -> Corpus:
    from tokenmill.building.run import run_build

    run_build(build, folder, swapped=False)
    return open_corpus(folder)


def refuse_loader_flags(**flags: Any) -> None:
    for name in filter(flags.get, flags):
        raise UsageError(f"{flag(name)} is for a loader, and this is token data. Leave it out.")


def about_built(corpus: Corpus) -> About:
    """Return what a bundled loader says of itself, if `corpus` was built from one."""
    from tokenmill.building.provenance import first_command

    command = first_command(corpus.origin) if corpus.origin else []
    name = catalogue.bundled_name(command[2]) if len(command) > 2 else None
    if name is None or catalogue.edited_copy(name) or "--trust-remote-code" in command:
        return About()  # an edited copy may describe other data
    kind = builder_class(command[2], False)[0]
    return About(kind.DESCRIPTION, kind.CITATION, kind.HOMEPAGE, kind.LICENSE or "")
