"""Run loaders on any release of `datasets`, which since 4.0 refuses scripts."""

import inspect
import os
from typing import Any

from tokenmill import __version__, catalogue
from tokenmill.catalogue import loader_names, no_such_loader
from tokenmill.errors import UsageError
from tokenmill.hf import scripts
from tokenmill.hf.lookup import is_loader, loader_builder, loader_input, loader_name

__all__ = [
    "is_loader",
    "load_dataset",
    "load_dataset_builder",
    "loader_builder",
    "loader_input",
    "loader_name",
    "loader_names",
    "register",
]

_FOR_PREPARING = ("download_config", "download_mode", "verification_mode", "num_proc")
# The modes that `datasets` has by default, which other tools pass on, and those that do less.
_ASK_FOR_NOTHING = ("reuse_dataset_if_exists", "basic_checks", "no_checks")


def load_dataset(path: Any, *arguments: Any, **keywords: Any) -> Any:
    """Load a dataset as `datasets.load_dataset` does, from a loader too.

    That is `loaders/<name>`, a builder class, a recipe file, or with `trust_remote_code=True` a
    local script or its folder.
    """
    import datasets

    if not _is_ours(path):
        return datasets.load_dataset(path, *arguments, **keywords)
    from tokenmill.hf.builder import LoaderBuilder

    given = _by_name(datasets.load_dataset, arguments, keywords)
    name, split = given.pop("name", None), given.pop("split", None)
    streaming, in_memory = given.pop("streaming", False), given.pop("keep_in_memory", None)
    if given.pop("save_infos", False):  # as in `datasets`
        given["verification_mode"] = datasets.VerificationMode.ALL_CHECKS
    preparing = {key: given.pop(key, None) for key in _FOR_PREPARING}
    if streaming and preparing["num_proc"] is not None:
        raise UsageError(
            "num_proc is for preparing. To stream in parallel, use DataLoader workers."
        )
    builder = loader_builder(path, name, **_with_login(given, preparing["download_config"]))
    if streaming:
        modes = {key: preparing[key] for key in ("download_mode", "verification_mode")}
        _refuse_unused(modes | {"keep_in_memory": in_memory}, "a stream is not prepared")
        return builder.as_streaming_dataset(split=split)
    if isinstance(builder, LoaderBuilder):
        return builder.prepared(split, bool(in_memory), **preparing)
    builder.download_and_prepare(**preparing)
    return builder.as_dataset(split=split, in_memory=bool(in_memory))


def load_dataset_builder(path: Any, *arguments: Any, **keywords: Any) -> Any:
    """Make a builder as `datasets.load_dataset_builder` does, from a loader too."""
    import datasets

    if not _is_ours(path):
        return datasets.load_dataset_builder(path, *arguments, **keywords)
    given = _by_name(datasets.load_dataset_builder, arguments, keywords)
    mode = {"download_mode": given.pop("download_mode", None)}
    _refuse_unused(mode, "it is an argument of the builder's download_and_prepare")
    name, download_config = given.pop("name", None), given.pop("download_config", None)
    return loader_builder(path, name, **_with_login(given, download_config))


def _with_login(given: dict[str, Any], download_config: Any) -> dict[str, Any]:
    """Add the `token` and `storage_options` of a `DownloadConfig` to the given arguments."""
    options = dict(getattr(download_config, "storage_options", None) or {})
    options.pop("hf", None)  # where `datasets` itself has copied the token
    others = {"token": getattr(download_config, "token", None), "storage_options": options or None}
    return given | {name: value for name, value in others.items() if given.get(name) is None}


def _refuse_unused(arguments: dict[str, Any], reason: str) -> None:
    for name, value in arguments.items():
        if value and getattr(value, "value", value) not in _ASK_FOR_NOTHING:
            raise UsageError(f"{name} is not used: {reason}. Leave it out.")


def register() -> None:
    """Make stock `datasets.load_dataset` and `load_dataset_builder` take `loaders/<name>` too."""
    from tokenmill.hf import internals

    internals.teach_stock_loading(_bundled_module)


def _bundled_module(path: Any) -> tuple[str, str] | None:
    if (name := catalogue.bundled_name(path)) is None:
        return None
    if copy := catalogue.edited_copy(name):
        raise UsageError(
            f"{copy} differs from the installed loader's. To run your copy, call "
            "tokenmill.load_dataset with trust_remote_code=True. For the installed loader, rename "
            "your copy or run from another folder."
        )
    return catalogue.script_module(name), __version__


def _is_ours(path: Any) -> bool:
    if is_loader(path) or scripts.script_at(path):  # `datasets` never took a script for data
        return True
    if catalogue.spelled_name(path) and not os.path.exists(path):
        raise no_such_loader(path)
    return False


def _by_name(stock: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments after the path, under the names that the stock function gives them."""
    given = inspect.signature(stock).bind(None, *arguments, **keywords).arguments
    given.update(given.pop("config_kwargs", {}))
    del given["path"]
    return given
