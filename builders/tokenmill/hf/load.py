"""Run the bundled loader scripts on any release of `datasets`, which since 4.0 refuses scripts."""

import functools
import importlib
import inspect
import os
import pkgutil
import re
from typing import Any

from tokenmill import __version__
from tokenmill.errors import UsageError

_PACKAGE = "tokenmill.loaders"
_PATH = re.compile(r"(?:\./)?loaders/(\w+)(?:/|/\1\.py)?")
_FOR_PREPARING = ("download_config", "download_mode", "verification_mode", "num_proc")
_WITHOUT_EFFECT = ("save_infos", "revision", "trust_remote_code")


def load_dataset(path: Any, *arguments: Any, **keywords: Any) -> Any:
    """`datasets.load_dataset`, which also takes `loaders/<name>` from any working directory."""
    import datasets

    if not is_loader(path):
        if _name(path) and not os.path.exists(path):
            raise _no_such_loader(path)
        return datasets.load_dataset(path, *arguments, **keywords)

    given = inspect.signature(datasets.load_dataset).bind(path, *arguments, **keywords).arguments
    given.update(given.pop("config_kwargs", {}))
    for key in ("path", *_WITHOUT_EFFECT):
        given.pop(key, None)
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
    builder.check_split(split)
    builder.download_and_prepare(**preparing)
    return builder.as_dataset(split=split, in_memory=bool(in_memory))


def register() -> None:
    """Make stock `datasets.load_dataset` and `load_dataset_builder` take `loaders/<name>` too."""
    from tokenmill.hf import internals

    internals.teach_stock_loading(lambda p: (_module(p), __version__) if is_loader(p) else None)


def is_loader(path: object) -> bool:
    """Whether `path` names a bundled loader. It does not import `datasets`."""
    return _name(path) in loader_names()


def loader_builder(path: Any, config: str | None = None, **arguments: Any) -> Any:
    """The builder of a bundled loader. Arguments that are None keep their defaults."""
    from datasets.load import import_main_class

    if not is_loader(path):
        raise _no_such_loader(path)
    given = {key: value for key, value in arguments.items() if value is not None}
    return import_main_class(_module(path))(config_name=config, hash=__version__, **given)


@functools.cache
def loader_names() -> tuple[str, ...]:
    folders = pkgutil.iter_modules(importlib.import_module(_PACKAGE).__path__)
    return tuple(sorted(folder.name for folder in folders if folder.ispkg))


def _name(path: object) -> str | None:
    if not isinstance(path, str | os.PathLike):
        return None
    match = _PATH.fullmatch(os.fspath(path).replace(os.sep, "/"))
    return match[1] if match else None


def _module(path: object) -> str:
    return f"{_PACKAGE}.{_name(path)}.{_name(path)}"


def _no_such_loader(path: object) -> UsageError:
    names = ", ".join(f"loaders/{name}" for name in loader_names())
    return UsageError(f"There is no loader {str(path)!r}. The loaders are {names}.")
