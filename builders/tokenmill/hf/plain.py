"""Run a builder that extends only `datasets`' own classes, as loading scripts always have."""

import os
from typing import Any

from tokenmill import storage
from tokenmill.errors import UsageError
from tokenmill.hf import internals, old_scripts
from tokenmill.report import log
from tokenmill.storage.checksums import digest


def plain_builder(kind: Any, config: str | None, arguments: dict[str, Any]) -> Any:
    """Its prepared copy is also filed under where `data_dir` is and what it holds."""
    if "revision" in arguments:
        raise UsageError(
            f"{kind.__name__} chooses its own files, so it has no revision. Leave that out."
        )
    folder = arguments.get("data_dir")
    is_local = folder is not None and os.path.exists(os.path.expanduser(folder))
    if folder is not None and is_local:
        arguments["data_dir"] = folder = storage.pin(folder)
        cache = os.path.join(internals.cache_root(arguments.get("cache_dir")), "")
        among = not folder.startswith(cache)
        files = [
            (file.url, file.size, file.version)
            for file in storage.list_files(folder)
            if not (among and file.url.startswith(cache))
        ]
        arguments["hash"] = digest(ascii((arguments["hash"], files)).encode())
    with internals.streaming_patches(kind), old_scripts.task_templates():
        builder = kind(config_name=config, **arguments)
    old_scripts.accept_lists_of_dicts(builder)
    if is_local:  # `datasets` knows an unpacked archive by its path alone
        internals.keep_downloads_apart(builder, arguments["hash"])
    return builder


def plain_splits(builder: Any) -> Any:
    """Every split, streamed if the script allows it."""
    try:
        return builder.as_streaming_dataset()
    except NotImplementedError:  # it unpacks an archive, which cannot be done while streaming
        log.info("%s cannot be streamed, so it is prepared first.", type(builder).__name__)
    builder.download_and_prepare()
    return builder.as_dataset()
