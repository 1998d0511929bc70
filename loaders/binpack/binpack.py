"""Chess positions from BINPACK files, or from a dataset built from them: indices and a target."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from tokenmill import storage
from tokenmill.errors import UsageError
from tokenmill.formats.rows import RowInput
from tokenmill.hf.builder import LoaderBuilder
from tokenmill.hf.config import LoaderConfig
from tokenmill.hf.rows.protocol import NumberedTables, SplitTables
from tokenmill.sparse import files, units
from tokenmill.sparse.positions import PositionSource, identity, run_length, targets_of

SCHEMA = pa.schema([("indices", pa.list_(pa.int32())), ("target", pa.float32())])

_ROW_BYTES = 136  # with some 30 features set


@dataclass(eq=False)
class BinpackConfig(LoaderConfig):
    train_on_all: bool = False


class PositionTables(NumberedTables):
    """The positions of one split, read by number."""

    def __init__(self, reader: PositionSource, max_rows: int | None) -> None:
        rows = min(len(reader), max_rows or len(reader))
        super().__init__(SCHEMA, rows, _ROW_BYTES, run_length(reader))
        self.reader = reader

    def identity(self) -> str:
        return f"{identity(self.reader)}-{self.rows}"

    def table(self, start: int, stop: int) -> pa.Table:
        positions = self.reader.read(start, stop)
        indices = positions.content.astype(np.dtype(np.int32))
        lists = pa.ListArray.from_arrays(indices.offsets.astype(np.int32), indices.values)
        return pa.Table.from_arrays([lists, pa.array(targets_of(positions))], schema=SCHEMA)


class Binpack(LoaderBuilder):
    DESCRIPTION = "Chess positions as the indices of their active features, each with a target."
    BUILDER_CONFIG_CLASS = BinpackConfig
    BUILDER_CONFIGS: ClassVar = [BinpackConfig(name="sparse", description="One position a row")]
    DEFAULT_CONFIG_NAME = "sparse"

    def readers(self) -> dict[str, files.Named]:
        if not self.locations():
            raise UsageError("loaders/binpack needs data_dir or data_files: where the files are.")
        splits: dict[str, files.Named] = {}
        for name, paths in (self.config.data_files or {"": [self.config.data_dir]}).items():
            if not name:
                splits = files.open_splits(*paths, naming=self.naming)
            # Files given under a split's name are that split, whatever they are called.
            for path in paths if name else ():
                found = files.open_splits(path, naming=self.naming)
                chosen = files.choose(found, name if len(found) > 1 else None, path)
                splits.setdefault(name, []).extend(chosen)
        files.chain([entry for named in splits.values() for entry in named])
        return splits

    def schema(self) -> pa.Schema:
        return SCHEMA

    def tables(self) -> dict[str, SplitTables]:
        return {
            split: PositionTables(files.chain(named), self.config.max_rows)
            for split, named in self.readers().items()
        }

    def stamps(self) -> list[storage.File]:
        return [file for location in self.locations() for file in storage.list_files(location)]

    def build_input(self) -> RowInput:
        self.refuse_for_build(max_rows="--tokens")
        return units.row_input(self.readers())
