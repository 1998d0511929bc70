"""The builder under every loader: Arrow tables in, streaming or prepared `datasets` objects out.

Making a builder reads nothing. The data is opened when rows are first asked for, and a prepared
copy is filed under a fingerprint of the arguments and the files, so a stale one is never found.
"""

import abc
import copy
import difflib
import os
import shutil
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import datasets
import pyarrow as pa

from tokenmill import __version__, catalogue, storage
from tokenmill.counts import format_bytes
from tokenmill.errors import StorageError, UsageError
from tokenmill.formats import zarr_blocks
from tokenmill.hf import internals
from tokenmill.hf.config import LoaderConfig, files_by_split
from tokenmill.hf.iterable import TablesIterable
from tokenmill.report import log
from tokenmill.storage.checksums import digest
from tokenmill.tables.protocol import SplitTables
from tokenmill.tables.stamps import listed_stamps

# What `datasets` passes to every builder.
_STOCK_ARGUMENTS = {
    *("cache_dir", "dataset_name", "config_name", "hash", "base_path", "info", "features"),
    *("token", "repo_id", "storage_options", "writer_batch_size", "config_id"),
}


class LoaderBuilder(internals.ArrowBuilder):
    BUILDER_CONFIG_CLASS: ClassVar[type[LoaderConfig]] = LoaderConfig
    BUILDER_CONFIGS: ClassVar[Sequence[Any]] = ()
    DEFAULT_CONFIG_NAME: ClassVar[str | None] = None
    DESCRIPTION: ClassVar[str] = ""
    CITATION: ClassVar[str] = ""
    HOMEPAGE: ClassVar[str] = ""
    LICENSE: ClassVar[str | None] = None
    # Where the data is unless the user says otherwise: a location, a list of them, or either by
    # split. A relative path starts from the script's folder, as does one to a tokenizer.
    DATA: ClassVar[Any] = None
    TOKENIZER: ClassVar[str | None] = None

    def __init_subclass__(cls) -> None:
        """A script that lists no configs gets the standard ones."""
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
        """What `tokenmill build` reads: a `Corpus`, a `TextInput` or a `RowInput`."""

    def schema(self) -> pa.Schema | None:
        """The columns, as far as they are known without opening the data."""
        return None

    def stamps(self) -> Iterable[storage.File]:
        """The files whose change makes a prepared copy stale, besides the tables' identities."""
        return listed_stamps(self.locations())

    def locations(self) -> list[str]:
        """Everything that `data_files`, or else `data_dir`, or else `DATA` names."""
        return [path for paths in self._located().values() for path in paths]

    def locations_by_split(self) -> dict[str, list[str]]:
        """The locations that were given without a split's name are under `""`."""
        if not (located := self._located()):
            raise UsageError(f"{self.label} needs data_dir or data_files: where the data is.")
        return located

    def _located(self) -> dict[str, list[str]]:
        if self.config.data_files:
            return dict(self.config.data_files)
        if self.config.data_dir:
            return {"": [self.config.data_dir]}
        return {} if self.DATA is None else files_by_split(self.DATA, self._script_folder)

    def own_tokenizer(self) -> str | None:
        beside = self.TOKENIZER and os.path.join(self._script_folder, self.TOKENIZER)
        return beside if beside and os.path.exists(beside) else self.TOKENIZER

    @property
    def label(self) -> str:
        """What messages call this loader."""
        kind = type(self)
        name = kind.__module__.rpartition(".")[2]
        return f"loaders/{name}" if name in catalogue.loader_names() else kind.__name__

    def refuse_for_build(self, **instead: str) -> None:
        """Arguments that a build would ignore, each with the flag to use in its place."""
        for name, flag in instead.items():
            if getattr(self.config, name) != getattr(type(self.config), name):
                raise UsageError(f"A build does not take the loader's {name}. Use {flag}.")

    def data_lies_in_cache(self) -> bool:
        """If it does not, what the cache holds is not data, even in a folder of data."""
        cache = os.path.join(self.cache_root, "")
        return any(os.path.join(location, "").startswith(cache) for location in self.locations())

    def __init__(self, **arguments: Any) -> None:
        data_dir, data_files = arguments.pop("data_dir", None), arguments.pop("data_files", None)
        arguments.pop("revision", None)
        self._check_names(arguments | ({} if data_files is None else {"data_files": data_files}))
        if isinstance(arguments.get("token"), str) or arguments.get("storage_options"):
            log.warning(
                "token and storage_options are not used by tokenmill's loaders. "
                "Set HF_TOKEN, or the provider's own environment variables."
            )
        self._user_cache_dir = arguments.get("cache_dir")
        self._script_folder = arguments.get("base_path") or os.getcwd()
        self._user_features = arguments.get("features")
        self._tables: dict[str, SplitTables] | None = None
        super().__init__(**arguments)
        # `datasets` would look for these beside the script, and take every name for a glob.
        self.config: Any = copy.copy(self.config)
        if data_dir is not None:
            if not isinstance(data_dir, str | os.PathLike) or not os.fspath(data_dir):
                raise UsageError(f"data_dir is {data_dir!r}; it must be a path or a URL.")
            self.config.data_dir = storage.pin(data_dir)
        if data_files is not None:
            self.config.data_files = {
                split: [storage.pin(path) for path in paths]
                for split, paths in files_by_split(data_files, self.config.data_dir).items()
            }
        self.config.check()
        if self._user_features is None and (schema := self.schema()) is not None:
            self.info.features = datasets.Features.from_arrow_schema(schema)

    def _check_names(self, arguments: dict[str, Any]) -> None:
        loader = self.label
        name = arguments.get("config_name")
        if name is not None and (not isinstance(name, str) or name not in self.builder_configs):
            other = (
                " Pass context_size=N for any other size." if "1k" in self.builder_configs else ""
            )
            raise UsageError(
                f"{loader} has no config {name!r}. It has {', '.join(self.builder_configs)}.{other}"
            )
        known = self.BUILDER_CONFIG_CLASS.arguments()
        for key in sorted(arguments.keys() - _STOCK_ARGUMENTS - set(known)):
            hint = "".join(f" Did you mean {x}?" for x in difflib.get_close_matches(key, known, 1))
            raise UsageError(
                f"{loader} has no argument {key!r}.{hint} It takes {', '.join(known)}."
            )

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(
            description=self.DESCRIPTION,
            citation=self.CITATION,
            homepage=self.HOMEPAGE,
            license=self.LICENSE or "",
        )

    def opened(self) -> dict[str, SplitTables]:
        """The tables of each split, opened once."""
        if self._tables is None:
            self._tables = splits = self.tables()
            if self._user_features is None:
                schema = next(iter(splits.values())).schema
                self.info.features = datasets.Features.from_arrow_schema(schema)
        return self._tables

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        # `num_proc` divides a list among processes, and leaves a tuple whole.
        return [
            datasets.SplitGenerator(
                split,
                {"tables": tables, "shards": (list if tables.separable else tuple)(tables.shards)},
            )
            for split, tables in self.opened().items()
        ]

    def iterable(self, **gen_kwargs: Any) -> TablesIterable:
        return TablesIterable(**gen_kwargs)

    def as_streaming_dataset(self, split: Any = None, base_path: str | None = None) -> Any:
        self.check_split(split)
        return super().as_streaming_dataset(split, base_path)

    def check_split(self, split: Any) -> None:
        """Refuse a plain split name that the data lacks, before any work is done."""
        name = str(split)
        if split is not None and name.isidentifier() and name not in ("all", *self.opened()):
            raise UsageError(
                f"The data has no rows in split {name!r}. It has {', '.join(self.opened())}."
            )

    def download_and_prepare(self, *arguments: Any, **keywords: Any) -> None:
        if self.info.splits is not None:  # prepared before: the files may have changed since
            self._tables = self.info.splits = None
        self._file_under_fingerprint()
        with zarr_blocks.shared().one_pass():
            super().download_and_prepare(*arguments, **keywords)
        if not self.info.splits:
            raise UsageError("The data gives no rows. Choose a smaller context, or add data.")

    def as_dataset(self, split: Any = None, *arguments: Any, **keywords: Any) -> Any:
        if self.info.splits is None and self._file_under_fingerprint():
            self.load_prepared_info()
        if self.info.splits and str(split) in self.opened().keys() - self.info.splits.keys():
            raise UsageError(
                f"The data has no rows in split {str(split)!r}: there is too little of it."
            )
        return super().as_dataset(split, *arguments, **keywords)

    def _file_under_fingerprint(self) -> bool:
        splits = [(split, tables.identity()) for split, tables in self.opened().items()]
        cache = os.path.join(self.cache_root, "")
        among = not self.data_lies_in_cache()
        files = [
            (file.url, file.size, file.version)
            for file in self.stamps()
            if not (among and file.url.startswith(cache))
        ]
        facts = (__version__, self.locations(), splits, files, self._user_features)
        return self.file_under(f"{self.config.name}-{digest(ascii(facts).encode())}")

    def check_room(self, folder: str) -> None:
        needed = sum(tables.nbytes for tables in self.opened().values())
        if not storage.is_remote(folder) and needed > (free := shutil.disk_usage(folder).free):
            raise StorageError(
                f"Preparing this dataset takes about {format_bytes(needed)}, and "
                f"{self.cache_root} has {format_bytes(free)} free. Pass streaming=True, "
                "max_rows=N, or a cache_dir on a larger disk."
            )
