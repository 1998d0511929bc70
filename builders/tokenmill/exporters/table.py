"""The formats that `export` writes. A new one is a function and a line of this table."""

from tokenmill.errors import UsageError
from tokenmill.exporters import writers
from tokenmill.exporters.options import ExportOptions, Writer
from tokenmill.exporters.zarr_rows import write_zarr
from tokenmill.report import flag

_ROWS = {"tokens", "shuffle", "seed", "drop_mask"}
_FLAT = {*_ROWS, "in_order"}
_SHARDED = {*_FLAT, "name", "shard_tokens"}

WRITERS = (
    Writer("raw", writers.write_raw, _SHARDED),
    Writer("nanogpt", writers.write_nanogpt, _FLAT, both_splits=True),
    Writer("llmc", writers.write_llmc, _SHARDED, both_splits=True, read_in_order=True),
    Writer("megatron", writers.write_megatron, {*_FLAT, "name"}, needs_documents=True),
    Writer(
        "datatrove", writers.write_datatrove, _SHARDED, needs_documents=True, read_in_order=True
    ),
    Writer("zarr", write_zarr, {*_ROWS, "row_length"}, both_splits=True, needs_documents=True),
    Writer("parquet", None, {"config", "columns", "prune"}, both_splits=True),
)


def writer_named(name: object) -> Writer:
    """Find a format by its name, however it is capitalised or dotted: `llm.c`, `nanoGPT`."""
    by_name = {writer.name: writer for writer in WRITERS}
    if (plain := str(name).lower().replace(".", "")) not in by_name:
        raise UsageError(f"There is no format {name!r}. Choose: {', '.join(by_name)}.")
    return by_name[plain]


def refuse_unused(options: ExportOptions) -> None:
    """Refuse an option that the chosen format would ignore."""
    for option, value in vars(options).items():
        takers = [writer.name for writer in WRITERS if option in writer.takes]
        if takers and value and option not in options.format.takes:
            raise UsageError(
                f"{flag(option)} does not apply to {options.format.name}, only to "
                f"{', '.join(takers)}."
            )
