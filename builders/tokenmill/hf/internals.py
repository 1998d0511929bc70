"""What tokenmill takes from `datasets` beyond its public interface, with `stream_hooks.py`.

An override of a private method that has been renamed is never called, and nothing says so. So
importing this module looks for every name in use, and fails if one is gone.
"""

import abc
import contextlib
import functools
import importlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import datasets
import pyarrow as pa
from datasets.exceptions import DatasetGenerationError

from tokenmill.errors import TokenmillError
from tokenmill.hf import scripts
from tokenmill.report import log

TESTED = ("3.6", "5.2")

_USED = {
    "datasets.arrow_reader": ("ReadInstruction._read_instruction_from_relative_instructions",),
    "datasets.builder": (
        "extend_dataset_builder_for_streaming",
        "DatasetBuilder._build_cache_dir",
        "DatasetBuilder._download_and_prepare",
        "DatasetBuilder._get_examples_iterable_for_split",
        "DatasetBuilder._load_info",
        "ArrowBasedBuilder._generate_tables",
        "ArrowBasedBuilder._prepare_split_single",
    ),
    "datasets.filesystems.compression": ("BaseCompressedFileFileSystem._open",),
    "datasets.inspect": ("dataset_module_factory",),
    "datasets.iterable_dataset": (
        "BufferShuffledExamplesIterable",
        "FilteredExamplesIterable",
        "FormattedExamplesIterable",
        "IterableDataset._prepare_ex_iterable_for_iteration",
        "MappedExamplesIterable",
        "RebatchedArrowExamplesIterable",
        "SelectColumnsIterable",
        "_BaseExamplesIterable._init_state_dict",
        "_BaseExamplesIterable.iter_arrow",
        "_BaseExamplesIterable.load_state_dict",
        "_BaseExamplesIterable.num_shards",
        "_BaseExamplesIterable.shard_data_sources",
        "_BaseExamplesIterable.shuffle_data_sources",
    ),
    "datasets.load": ("DatasetModule", "dataset_module_factory", "load_dataset_builder"),
    "datasets.streaming": ("extend_module_for_streaming",),
    "datasets.utils.file_utils": ("NonStreamableDatasetError",),
}
_BUILDER_ATTRIBUTES = ("_cache_dir", "_cache_dir_root", "_output_dir", "config_id")
_HOOK_LOCK = threading.RLock()


class UnsupportedDatasetsError(TokenmillError):
    """The installed `datasets` lacks something that the loaders rely on."""


def _gone(name: str) -> UnsupportedDatasetsError:
    return UnsupportedDatasetsError(
        f"datasets {datasets.__version__} has no {name}, which tokenmill's loaders rely on. They "
        f"are tested with datasets {' and '.join(TESTED)}: upgrade tokenmill, or run "
        f"`pip install 'datasets=={TESTED[-1]}.*'`."
    )


def check() -> None:
    for module, names in _USED.items():
        for name in names:
            try:
                functools.reduce(getattr, name.split("."), importlib.import_module(module))
            except (ImportError, AttributeError):
                raise _gone(f"{module}.{name}") from None


check()

_RESUMES_INSIDE_TABLES = tuple(map(int, datasets.__version__.split(".")[:2])) >= (5, 2)


def resumable_pieces(table: pa.Table) -> Iterable[pa.Table]:
    """Cut a table into pieces that the installed `datasets` can resume in.

    Releases before 5.2 lose rows on a second resume of `.iter(n)` if a batch ends inside a table.
    """
    if _RESUMES_INSIDE_TABLES:
        return [table]
    return (table.slice(row, 1) for row in range(len(table)))


def start_state(iterable: Any) -> dict[str, Any]:
    """Put an examples iterable at its first row, and return the state that it updates in place."""
    state: dict[str, Any] = iterable._init_state_dict()
    return state


class Slice(NamedTuple):
    """One term of a split such as `train[:10%]+validation`."""

    split: str
    instruction: Any  # a `ReadInstruction` for this term alone
    needs_count: bool  # whether its bounds depend on how many rows the split has

    def span(self, rows: int | None) -> tuple[int, int] | None:
        if rows is None and self.needs_count:
            return None
        (found,) = self.instruction.to_absolute({self.split: 2**62 if rows is None else rows})
        return found.from_, found.to


def slices_of(split: Any) -> list[Slice]:
    kind = datasets.ReadInstruction
    whole = split if isinstance(split, kind) else kind.from_spec(str(split))
    if not hasattr(whole, "_relative_instructions"):
        raise _gone("ReadInstruction._relative_instructions")
    return [
        Slice(
            term.splitname,
            kind._read_instruction_from_relative_instructions([term]),
            term.unit == "%" or term.to is None or min(term.from_ or 0, term.to) < 0,
        )
        for term in whole._relative_instructions
    ]


class ExamplesIterable(datasets.iterable_dataset._BaseExamplesIterable):
    """What gives an `IterableDataset` its rows. `datasets` saves and restores `state` in place."""

    _sleep_on_threads_shutdown = False
    _state_dict: dict[str, Any]

    def new_state(self) -> dict[str, Any]:
        raise NotImplementedError

    @property
    def state(self) -> dict[str, Any]:
        return self._state_dict or self.new_state()

    def _init_state_dict(self) -> dict[str, Any]:
        self._state_dict = self.new_state()
        return self._state_dict


class ArrowBuilder(datasets.ArrowBasedBuilder, datasets.GeneratorBasedBuilder):
    """A builder that chooses the folder of its prepared copy, and the iterable of its streams.

    In this order of bases, `datasets` takes whole Arrow tables rather than one row at a time.
    """

    info: Any

    def __init__(self, **arguments: Any) -> None:
        # Loaders read through `storage`, so `open` and `os.path` in their modules stay as they are.
        with streaming_patches(type(self), wanted=False):
            super().__init__(**arguments)
        for name in _BUILDER_ATTRIBUTES:
            if not hasattr(self, name):
                raise _gone(f"DatasetBuilder.{name}")

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    @abc.abstractmethod
    def iterable(self, **gen_kwargs: Any) -> ExamplesIterable:
        """Make the examples iterable of one split."""

    @abc.abstractmethod
    def check_room(self, folder: str) -> None:
        """Refuse to begin if the prepared copy would not fit in `folder`."""

    @abc.abstractmethod
    def defer_preparing(self) -> None:
        """Put off preparing until the split is known. Stock `load_dataset` needs this."""

    @property
    def cache_root(self) -> str:
        return cache_root(self._cache_dir_root)

    def file_under(self, config_id: str) -> bool:
        """Keep the prepared copy under this id from now on. Returns whether one is there."""
        self.config_id = config_id
        self._cache_dir = self._output_dir = self._build_cache_dir()
        return os.path.isdir(self._cache_dir)

    def load_prepared_info(self) -> None:
        self.info = self._load_info()

    def _get_examples_iterable_for_split(self, split_generator: Any) -> ExamplesIterable:
        return self.iterable(**split_generator.gen_kwargs)

    def _generate_tables(
        self, tables: Any, shards: Sequence[Any]
    ) -> Iterator[tuple[int, pa.Table]]:
        return enumerate(table for table, _ in tables.read(shards[:]))

    def _generate_examples(self, **gen_kwargs: Any) -> Iterator[tuple[int, Any]]:
        return enumerate(row for _, row in self.iterable(**gen_kwargs))

    def _download_and_prepare(self, dl_manager: Any, verification_mode: Any, **more: Any) -> None:
        self.check_room(self._output_dir)
        # GeneratorBasedBuilder's passes arguments that only its own writer takes.
        datasets.DatasetBuilder._download_and_prepare(self, dl_manager, verification_mode, **more)
        # `datasets` cannot open a dataset that has an empty split.
        for split in [name for name, info in self.info.splits.items() if not info.num_examples]:
            log.warning("The %s split has no rows, and is left out.", split)
            del self.info.splits[split]

    def _prepare_split_single(self, *arguments: Any, **keywords: Any) -> Iterator[Any]:
        try:
            yield from super()._prepare_split_single(*arguments, **keywords)
        except DatasetGenerationError as error:
            # Its message is only "An error occurred while generating the dataset".
            if isinstance(error.__cause__, TokenmillError):
                raise error.__cause__ from None
            raise


def keep_downloads_apart(builder: Any, folder: str) -> None:
    """Make the builder download and unpack into this subfolder of its usual place."""
    if not hasattr(builder, "_cache_downloaded_dir"):
        raise _gone("DatasetBuilder._cache_downloaded_dir")
    builder._cache_downloaded_dir = os.path.join(builder._cache_downloaded_dir, folder)


def cache_root(cache_dir: Any) -> str:
    return os.path.abspath(os.path.expanduser(str(cache_dir or datasets.config.HF_DATASETS_CACHE)))


@contextlib.contextmanager
def streaming_patches(kind: type, wanted: bool = True) -> Iterator[None]:
    """While a builder of `kind` is made, decide whether `open` and the like learn to take URLs.

    Left to itself, `datasets` 3 writes a lock file beside the script, which fails in a read-only
    place, and later releases leave out the neighbours that the script imports.
    """

    def patch(builder: Any) -> None:
        if kind not in type(builder).__mro__:
            stock(builder)
        elif wanted:
            config = datasets.DownloadConfig(
                storage_options=builder.storage_options, token=builder.token
            )
            homes = {k.__module__ for k in kind.__mro__ if issubclass(k, datasets.DatasetBuilder)}
            homes.update(scripts.modules_of_script(kind.__module__))
            for module in sorted(homes - {datasets.DatasetBuilder.__module__}):
                datasets.streaming.extend_module_for_streaming(module, download_config=config)

    with _HOOK_LOCK:
        stock = datasets.builder.extend_dataset_builder_for_streaming
        datasets.builder.extend_dataset_builder_for_streaming = patch
        try:
            yield
        finally:
            datasets.builder.extend_dataset_builder_for_streaming = stock


def teach_stock_loading(find: Callable[[Any], tuple[str, str] | None]) -> None:
    """Make stock `load_dataset` ask `find` for the module and hash of the script behind a path.

    Where `find` returns None, the path is `datasets`' own business.
    """
    stock_factory = datasets.load.dataset_module_factory
    stock_builder = datasets.load.load_dataset_builder
    if getattr(stock_factory, "knows_tokenmill", False):
        return

    @functools.wraps(stock_factory)
    def factory(path: Any, *arguments: Any, **keywords: Any) -> Any:
        if found := find(path):
            return datasets.load.DatasetModule(*found, {"revision": keywords.get("revision")})
        return stock_factory(path, *arguments, **keywords)

    @functools.wraps(stock_builder)
    def builder(*arguments: Any, **keywords: Any) -> Any:
        made = stock_builder(*arguments, **keywords)
        if isinstance(made, ArrowBuilder):
            made.defer_preparing()
        return made

    factory.knows_tokenmill = True  # type: ignore[attr-defined]
    datasets.load.dataset_module_factory = datasets.inspect.dataset_module_factory = factory
    # This name is the one that `load_dataset` calls. `datasets.load_dataset_builder` stays.
    datasets.load.load_dataset_builder = builder
