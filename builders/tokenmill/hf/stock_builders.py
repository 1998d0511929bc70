"""Run a builder that extends only `datasets`' own classes, as loading scripts always have."""

import functools
import json
import os
import re
from typing import Any

import datasets
from datasets.fingerprint import Hasher

from tokenmill import storage
from tokenmill.errors import UsageError
from tokenmill.hf import internals, old_scripts, script_data
from tokenmill.report import log
from tokenmill.storage.checksums import digest

# Arguments that say nothing about which rows there are.
_NOT_ABOUT_ROWS = ("cache_dir", "token", "storage_options", "writer_batch_size")
_NOT_TAKEN = "(keyword argument|doesn't have a) '{}'"


def plain_builder(
    kind: Any, config: str | None, arguments: dict[str, Any], own_folder: str | None = None
) -> Any:
    """Make the builder, and file its prepared copy under its local data as that is now.

    That data is what lies in `data_dir` and in the script's `own_folder`, and whatever else the
    script named when it last ran.
    """
    if "revision" in arguments:
        raise UsageError(
            f"{kind.__name__} chooses its own files, so it has no revision. Leave that out."
        )
    cache = os.path.join(internals.cache_root(arguments.get("cache_dir")), "")
    given = []
    if "data_dir" in arguments and os.path.exists(os.path.expanduser(arguments["data_dir"])):
        arguments["data_dir"] = storage.pin(arguments["data_dir"])
        given.append(arguments["data_dir"])
    asked = {name: value for name, value in arguments.items() if name not in _NOT_ABOUT_ROWS}
    used = script_data.UsedPaths(cache, Hasher.hash([config, sorted(asked.items())]))
    edition = used.edition()
    inputs = script_data.stamp(given, cache) + edition if given else edition
    beside = script_data.stamp([own_folder], cache) if own_folder else None
    arguments["hash"] = digest(json.dumps([arguments["hash"], inputs, beside]).encode())
    builder = _made(kind, config, arguments)
    old_scripts.accept_lists_of_dicts(builder)
    builder._split_generators = functools.partial(_split_generators, builder, used, edition)
    if inputs:  # `datasets` knows an unpacked archive by its path alone
        internals.keep_downloads_apart(builder, inputs)
    return builder


def _made(kind: Any, config: str | None, arguments: dict[str, Any]) -> Any:
    """Call the class. An argument that it turns out not to take is the user's error."""
    try:
        with internals.streaming_patches(kind), old_scripts.task_templates():
            return kind(config_name=config, **arguments)
    except (TypeError, ValueError) as error:
        # Only the message tells: a script's own `__init__` may take any keyword from `**kwargs`.
        unknown = [name for name in arguments if re.search(_NOT_TAKEN.format(name), str(error))]
        if not unknown:
            raise
        names = ", ".join(each.name for each in kind.BUILDER_CONFIGS[:20]) or "none"
        raise UsageError(
            f"{kind.__name__} has no argument {unknown[0]!r}. Leave it out. A config is chosen by "
            f"name=, and the script has these: {names}."
        ) from error


def _split_generators(
    builder: Any, used: script_data.UsedPaths, edition: str, dl_manager: Any
) -> list[Any]:
    """Run the script's own method, and record the local paths that it names."""
    manager = old_scripts.OldDownloadManager(dl_manager)
    splits = list(type(builder)._split_generators(builder, manager))
    asked = [os.path.join(builder.base_path, path) for path in manager.asked]
    used.record(edition, [asked, [split.gen_kwargs for split in splits]])
    return splits


def plain_splits(builder: Any) -> Any:
    """Return every split, streamed if the script and its server allow it, and else prepared."""
    if _can_stream(builder):
        return builder.as_streaming_dataset()
    log.info("%s cannot be streamed, so it is prepared first.", type(builder).__name__)
    builder.download_and_prepare()
    return builder.as_dataset()


def _can_stream(builder: Any) -> bool:
    """Try for a row. That fails if a tar is unpacked, or if a zip's server sends no ranges."""
    try:
        for split in builder.as_streaming_dataset().values():
            next(iter(split), None)
    except (NotImplementedError, datasets.utils.file_utils.NonStreamableDatasetError):
        return False
    except ValueError as error:
        if "range requests" in str(error):  # `fsspec` has no type for it
            return False
        raise
    return True
