"""Run loaders on any release of `datasets`, which since 4.0 refuses scripts."""

import inspect
import os
from typing import Any

from tokenmill import __version__, catalogue
from tokenmill.catalogue import loader_names
from tokenmill.errors import UsageError
from tokenmill.hf.find import is_loader, loader_builder, loader_input, loader_name, no_such_loader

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


def load_dataset(path: Any, *arguments: Any, **keywords: Any) -> Any:
    """`datasets.load_dataset`, which also takes a loader.

    That is `loaders/<name>`, a builder class, a recipe file, or with `trust_remote_code=True` a
    local script or its folder.
    """
    import datasets

    if not _is_ours(path):
        return datasets.load_dataset(path, *arguments, **keywords)
    given = _by_name(datasets.load_dataset, arguments, keywords)
    given.pop("save_infos", None)
    name, split = given.pop("name", None), given.pop("split", None)
    streaming, in_memory = given.pop("streaming", False), given.pop("keep_in_memory", False)
    preparing = {key: given.pop(key, None) for key in _FOR_PREPARING}
    if streaming and preparing["num_proc"] is not None:
        raise UsageError(
            "num_proc is for preparing. To stream in parallel, use DataLoader workers."
        )
    builder = loader_builder(path, name, **given)
    if streaming:
        return builder.as_streaming_dataset(split=split)
    if hasattr(builder, "check_split"):
        builder.check_split(split)
    builder.download_and_prepare(**preparing)
    return builder.as_dataset(split=split, in_memory=bool(in_memory))


def load_dataset_builder(path: Any, *arguments: Any, **keywords: Any) -> Any:
    """`datasets.load_dataset_builder`, which also takes the loaders that `load_dataset` does."""
    import datasets

    if not _is_ours(path):
        return datasets.load_dataset_builder(path, *arguments, **keywords)
    given = _by_name(datasets.load_dataset_builder, arguments, keywords)
    return loader_builder(path, given.pop("name", None), **given)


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
    if is_loader(path):
        return True
    if catalogue.spelled_name(path) and not os.path.exists(path):
        raise no_such_loader(path)
    return False


def _by_name(stock: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """The arguments after the path, under the names that the stock function gives them."""
    given = inspect.signature(stock).bind(None, *arguments, **keywords).arguments
    given.update(given.pop("config_kwargs", {}))
    del given["path"]
    return given
