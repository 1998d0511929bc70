"""The builder under every loader: Arrow tables in, streaming or prepared `datasets` objects out.

Making a builder reads no data. That is opened when rows are first asked for.
"""

import abc
import copy
import difflib
import os
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import datasets
import pyarrow as pa
from datasets.fingerprint import Hasher

from tokenmill import __version__, catalogue, storage
from tokenmill.errors import UsageError
from tokenmill.hf import internals
from tokenmill.hf.config import LoaderConfig, files_by_split
from tokenmill.hf.iterable import TablesIterable
from tokenmill.hf.prepared import PreparingBuilder, check_split, is_split_name
from tokenmill.hf.released_states import ReleasedSplit
from tokenmill.hf.rows.protocol import SplitTables, identity_of
from tokenmill.splits import Naming
from tokenmill.storage.stamps import listed_stamps

# What `datasets` passes to every builder.
_STOCK_ARGUMENTS = {
    *("cache_dir", "dataset_name", "config_name", "hash", "base_path", "info", "features"),
    *("token", "repo_id", "storage_options", "writer_batch_size", "config_id"),
}
# What a user who names an unknown config may have meant, if the loader takes that argument.
_HINTS = {
    "context_size": " Pass context_size=N for any other size.",
    "subset": " A part of the data is chosen by subset=NAME.",
}


class LoaderBuilder(PreparingBuilder):
    """Check a loader's arguments, locate its data, and serve the tables that a subclass opens."""

    BUILDER_CONFIG_CLASS: ClassVar[type[LoaderConfig]] = LoaderConfig
    BUILDER_CONFIGS: ClassVar[Sequence[Any]] = ()
    DEFAULT_CONFIG_NAME: ClassVar[str | None] = None
    VERSION: ClassVar[Any] = "1.0.0"
    DESCRIPTION: ClassVar[str] = ""
    CITATION: ClassVar[str] = ""
    HOMEPAGE: ClassVar[str] = ""
    LICENSE: ClassVar[str | None] = None
    # Where the data is unless the user says otherwise: a location, a list of them, or either by
    # split. A relative path starts from the script's folder, as does one to a tokenizer.
    DATA: ClassVar[Any] = None
    TOKENIZER: ClassVar[str | None] = None

    as_in_0_2 = False  # whether to find files as that release did, for a state that it saved

    def __init_subclass__(cls) -> None:
        """Give a script that lists no configs the standard ones."""
        super().__init_subclass__()
        kind = cls.BUILDER_CONFIG_CLASS
        inherited = {type(config) for config in cls.BUILDER_CONFIGS}
        if "BUILDER_CONFIGS" not in vars(cls) and inherited != {kind}:
            cls.BUILDER_CONFIGS = kind.standard()
            default = cls.BUILDER_CONFIGS[0].name
            cls.DEFAULT_CONFIG_NAME = vars(cls).get("DEFAULT_CONFIG_NAME", default)

    @abc.abstractmethod
    def tables(self) -> dict[str, SplitTables]:
        """Open the data: tables for each split that has rows."""

    @abc.abstractmethod
    def build_input(self) -> Any:
        """Open what `tokenmill build` reads: a `Corpus`, a `TextInput` or a `RowInput`."""

    def schema(self) -> pa.Schema | None:
        """Return the columns, as far as they are known without opening the data."""
        return None

    def stamps(self) -> Iterable[storage.File]:
        """List the files that a prepared copy must be made again for, if one of them changes."""
        return listed_stamps(self.locations())

    def unused_arguments(self) -> dict[str, str]:
        """Name each argument that was given but cannot change the rows, with the reason."""
        return {}

    def __init__(self, **arguments: Any) -> None:
        data_dir, data_files = arguments.pop("data_dir", None), arguments.pop("data_files", None)
        self.revision = arguments.pop("revision", None)
        self._check_names(arguments | ({} if data_files is None else {"data_files": data_files}))
        if arguments.get("storage_options"):
            raise UsageError(
                "storage_options is not used by tokenmill's loaders. "
                "Leave it out, and set the provider's own environment variables."
            )
        self.login = storage.HubLogin(arguments.get("token"))
        self._user_cache_dir = arguments.get("cache_dir")
        self._user_features = arguments.get("features")
        self._script_folder = arguments.get("base_path") or os.getcwd()
        self._pinned: dict[str, str] = {}  # by the location that was asked for
        self._revision_is_used = False
        super().__init__(**arguments)
        self.config: Any = copy.copy(self.config)
        if self.config.version == LoaderConfig.version:  # `datasets` overlooks VERSION if it can
            self.config.version = self.info.version = datasets.Version(str(self.VERSION))
        # `datasets` would look for these beside the script, and take every name for a glob.
        if data_dir is not None:
            if not isinstance(data_dir, str | os.PathLike) or not os.fspath(data_dir):
                raise UsageError(f"data_dir is {data_dir!r}; it must be a path or a URL.")
            self.config.data_dir = self.at_revision(os.fspath(data_dir))
        if data_files is not None:
            self.config.data_files = {
                split: [self.at_revision(path) for path in paths]
                for split, paths in files_by_split(data_files, self.config.data_dir).items()
            }
        self.config.check()
        self._asked = (data_dir, data_files)  # before any commit was looked up
        if self._user_features is None and (schema := self.schema()) is not None:
            self.info.features = datasets.Features.from_arrow_schema(schema)

    def _check_names(self, arguments: dict[str, Any]) -> None:
        known, name = self.BUILDER_CONFIG_CLASS.arguments(), arguments.get("config_name")
        if name is not None and (not isinstance(name, str) or name not in self.builder_configs):
            hints = "".join(hint for argument, hint in _HINTS.items() if argument in known)
            raise UsageError(
                f"{self.label} has no config {name!r}. "
                f"It has {', '.join(self.builder_configs)}.{hints}"
            )
        for key in sorted(arguments.keys() - _STOCK_ARGUMENTS - set(known)):
            hint = "".join(f" Did you mean {x}?" for x in difflib.get_close_matches(key, known, 1))
            raise UsageError(
                f"{self.label} has no argument {key!r}.{hint} It takes {', '.join(known)}."
            )

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(
            description=self.DESCRIPTION,
            citation=self.CITATION,
            homepage=self.HOMEPAGE,
            license=self.LICENSE or "",
        )

    @property
    def label(self) -> str:
        """What messages call this loader."""
        kind = type(self)
        name = kind.__module__.rpartition(".")[2]
        return f"loaders/{name}" if name in catalogue.loader_names() else kind.__name__

    @property
    def naming(self) -> Naming:
        """The rule by which the names of files decide their splits."""
        if self.as_in_0_2:
            return Naming.AS_IN_0_2
        return Naming.of(getattr(self.config, "train_on_all", False))

    def locations(self) -> list[str]:
        """List everything that `data_files`, or else `data_dir`, or else `DATA` names."""
        return [path for paths in self._located().values() for path in paths]

    def locations_by_split(self) -> dict[str, list[str]]:
        """List each split's locations. Those given without a split's name are under `""`."""
        if not (located := self._located()):
            raise UsageError(f"{self.label} needs data_dir or data_files: where the data is.")
        return located

    def _located(self) -> dict[str, list[str]]:
        if self.config.data_files:
            return dict(self.config.data_files)
        if self.config.data_dir:
            return {"": [self.config.data_dir]}
        return {} if self.DATA is None else files_by_split(self.DATA, self._script_folder)

    def revised(self, location: str) -> str:
        """Put `location` at the user's `revision`, if it is on the Hub and not yet pinned."""
        address = storage.HubAddress.parse(location)
        if self.revision is None or address is None:
            return location
        commits = (storage.HubAddress.parse(each) for each in self._pinned.values())
        if address.root in {commit.root for commit in commits if commit}:
            return location
        return storage.with_revision(location, self.use_revision())

    def use_revision(self) -> Any:
        self._revision_is_used = True
        return self.revision

    def at_revision(self, location: str) -> str:
        """Pin `location`: to an absolute path, or on the Hub to the commit of `revision`."""
        if location not in self._pinned:
            revised = self.revised(location)
            try:
                with self.login:
                    self._pinned[location] = storage.pin(revised)
            except storage.OfflineError:
                self._pinned[location] = revised  # there may be a prepared copy
        return self._pinned[location]

    def own_tokenizer(self) -> str | None:
        beside = self.TOKENIZER and os.path.join(self._script_folder, self.TOKENIZER)
        return beside if beside and os.path.exists(beside) else self.TOKENIZER

    def data_lies_in_cache(self) -> bool:
        """Tell whether the user's data is inside the cache, whose files are otherwise no data."""
        cache = os.path.join(self.cache_root, "")
        return any(os.path.join(location, "").startswith(cache) for location in self.locations())

    def refuse_for_build(self, **instead: str) -> None:
        """Refuse arguments that a build would ignore. `instead` gives the flag for each."""
        if self.login.token is not None:
            raise UsageError("A build does not take a token. Run `hf auth login`, or set HF_TOKEN.")
        for name, flag in instead.items():
            if getattr(self.config, name) != getattr(type(self.config), name):
                raise UsageError(f"A build does not take the loader's {name}. Use {flag}.")

    def check_revision(self, locations: Iterable[str]) -> None:
        """Refuse a `revision` that went unused in locating the data."""
        if self.revision is None or self._revision_is_used:
            return
        if any(map(storage.is_hub, locations)):
            raise UsageError(f"{self.label} chooses its own revision. Leave that out.")
        raise UsageError("revision is not used, since the data is not on the Hub. Leave it out.")

    def opened(self) -> dict[str, SplitTables]:
        if self._tables is None:
            with self.login:
                splits = self.tables()
            self.check_revision(self.locations())
            self._tables = splits
            if self._user_features is None:
                schema = next(iter(splits.values())).schema
                self.info.features = datasets.Features.from_arrow_schema(schema)
        return self._tables

    def fingerprint(self) -> str:
        splits = [(split, tables.identity()) for split, tables in self.opened().items()]
        with self.login:
            files = self._outside_cache(self.stamps())
        return identity_of(
            release=__version__,
            locations=[*self.locations(), *self._pinned.values()],
            splits=splits,
            files=files,
            features=self._user_features and self._user_features.to_dict(),
        )

    def offline_fingerprint(self) -> str:
        # These three are spelled in ways that vary, and are accounted for otherwise.
        arguments = vars(self.config) | dict.fromkeys(("data_dir", "data_files", "tokenizer"))
        local = [each for each in self.locations() if not storage.is_remote(each)]
        # Local files are stamped if they come with remote ones, since then nothing can be opened.
        stamps = self._outside_cache(listed_stamps(local)) if local != self.locations() else ()
        places = (self._asked, local, stamps)
        facts = (self.label, self.hash, arguments, places, self.revision, self._user_features)
        return str(Hasher.hash(facts))

    def _outside_cache(self, files: Iterable[storage.File]) -> list[tuple[str, int, str]]:
        cache = () if self.data_lies_in_cache() else os.path.join(self.cache_root, "")
        return [(f.url, f.size, f.version) for f in files if not f.url.startswith(cache)]

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        # `num_proc` divides a list among processes, and leaves a tuple whole.
        return [
            datasets.SplitGenerator(
                split,
                {"tables": tables, "shards": (list if tables.separable else tuple)(tables.shards)},
            )
            for split, tables in self.opened().items()
        ]

    def iterable(self, **gen_kwargs: Any) -> internals.ExamplesIterable:
        (split,) = (name for name, each in self.opened().items() if each is gen_kwargs["tables"])
        return TablesIterable(**gen_kwargs, login=self.login, released=ReleasedSplit(self, split))

    def opened_as_released(self) -> dict[str, SplitTables]:
        """Open the data again, from the files that tokenmill 0.2 would have given each split."""
        twin = copy.copy(self)
        twin.as_in_0_2 = True
        with self.login:
            return twin.tables()

    def as_streaming_dataset(self, split: Any = None, base_path: str | None = None) -> Any:
        self._refuse_unused()
        splits = self.opened()
        if is_split_name(split):
            check_split(str(split), splits)
        counts = datasets.SplitDict()
        for name, tables in splits.items():
            if tables.rows is not None:
                counts.add(datasets.SplitInfo(name, tables.nbytes, tables.rows))
        # Each stream takes a copy of the info, where `splits` otherwise means "prepared".
        before, self.info.splits = self.info.splits, counts or None
        try:
            return super().as_streaming_dataset(split, base_path)
        finally:
            self.info.splits = before

    def prepared(self, split: Any, in_memory: bool, **options: Any) -> Any:
        self._refuse_unused()
        return super().prepared(split, in_memory, **options)

    def _refuse_unused(self) -> None:
        for name, reason in self.unused_arguments().items():
            raise UsageError(f"{name} is not used: {reason}, or leave it out.")
