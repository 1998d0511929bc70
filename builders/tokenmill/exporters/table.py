"""The formats that `export` writes. A new one is a function and a line of this table."""

from tokenmill.errors import UsageError
from tokenmill.exporters import writers
from tokenmill.exporters.json_lines import write_jsonl
from tokenmill.exporters.options import ExportOptions, OutputFormat
from tokenmill.exporters.zarr_rows import write_zarr
from tokenmill.report import flag

_ROWS = {"tokens", "shuffle", "seed", "drop_mask"}
_FLAT = {*_ROWS, "in_order"}
_SHARDED = {*_FLAT, "name", "shard_tokens"}

OUTPUT_FORMATS = (
    OutputFormat("raw", writers.write_raw, _SHARDED),
    OutputFormat("nanogpt", writers.write_nanogpt, _FLAT, both_splits=True),
    OutputFormat("llmc", writers.write_llmc, _SHARDED, both_splits=True, read_in_order=True),
    OutputFormat("megatron", writers.write_megatron, {*_FLAT, "name"}, needs_documents=True),
    OutputFormat(
        "datatrove", writers.write_datatrove, _SHARDED, needs_documents=True, read_in_order=True
    ),
    OutputFormat(
        "zarr", write_zarr, {*_ROWS, "row_length"}, both_splits=True, needs_documents=True
    ),
    OutputFormat("jsonl", write_jsonl, {*_FLAT, "name", "tokenizer"}, needs_documents=True),
    OutputFormat("parquet", None, {"config", "columns", "overlong", "prune"}, both_splits=True),
)


def writer_named(name: object) -> OutputFormat:
    """Find a format by its name, however it is capitalised or dotted: `llm.c`, `nanoGPT`."""
    by_name = {row.name: row for row in OUTPUT_FORMATS}
    if (plain := str(name).lower().replace(".", "")) not in by_name:
        raise UsageError(f"There is no format {name!r}. Choose: {', '.join(by_name)}.")
    return by_name[plain]


def refuse_unused(options: ExportOptions) -> None:
    """Refuse an option that the chosen format would ignore."""
    for option, value in vars(options).items():
        takers = [row.name for row in OUTPUT_FORMATS if option in row.takes]
        if takers and value and option not in options.format.takes:
            raise UsageError(
                f"{flag(option)} does not apply to {options.format.name}, only to "
                f"{', '.join(takers)}."
            )
