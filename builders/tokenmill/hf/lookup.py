"""From what a user calls a loader to its builder: a bundled name, a script, a class or a recipe.

`datasets` is imported only to make a builder.
"""

import importlib
import inspect
import json
import os
import pickle
import uuid
from pathlib import Path
from types import ModuleType
from typing import Any

from tokenmill import __version__, catalogue, storage
from tokenmill.errors import UsageError
from tokenmill.hf import scripts
from tokenmill.report import log
from tokenmill.storage.checksums import digest

_LIBRARIES = ("datasets.", "tokenmill.hf.")
_STATED = ("__qualname__", "DATA", "SUBSET", "TEXT_FIELD", "DTYPE", "EOS_ID")


def is_loader(value: object) -> bool:
    """Tell whether `value` is a loader rather than data. Nothing is run."""
    if _is_builder_class(value) or catalogue.bundled_name(value) or _is_recipe(value):
        return True
    script = scripts.script_at(value)
    return scripts.is_loader_script(script) if script else _is_remote_script(value)


def loader_name(value: Any) -> str:
    """Name a loader for a card or a message: never by a path that is private to this machine."""
    if inspect.isclass(value):
        return str(value.__name__)
    if name := catalogue.spelled_name(value):
        return f"loaders/{name}"
    script = scripts.script_at(value)
    return script.name if script else storage.public(os.fspath(value))


def loader_builder(
    value: Any, config: str | None = None, /, *, trust_remote_code: Any = False, **arguments: Any
) -> Any:
    """Make a loader's builder. Arguments that are None keep their defaults."""
    from tokenmill.hf.builder import LoaderBuilder

    given = {key: each for key, each in arguments.items() if each is not None}
    if "config_name" in given and config is None:  # the builders' own word for it
        config = given.pop("config_name")
    if "config" in given or "config_name" in given:
        raise UsageError("Name the config once, by name= or as the second argument, not config=.")
    kind, own = builder_class(value, trust_remote_code)
    if issubclass(kind, LoaderBuilder):
        return kind(config_name=config, **own | given)
    from tokenmill.hf.stock_builders import plain_builder

    script = None if inspect.isclass(value) else scripts.script_at(value)
    # A folder that is named as its script is the script's own, as a cloned repo is.
    folder = str(script.parent) if script and script.stem == script.parent.name else None
    return plain_builder(kind, config, own | given, folder)


def loader_input(
    value: Any, config: str | None = None, /, *, trust_remote_code: Any = False, **arguments: Any
) -> Any:
    """Open what a build reads: a `Corpus`, `TextInput` or `RowInput`, or a script's splits."""
    builder = loader_builder(value, config, trust_remote_code=trust_remote_code, **arguments)
    if hasattr(builder, "build_input"):
        return builder.build_input()
    from tokenmill.hf.stock_builders import plain_splits

    return plain_splits(builder)


def builder_class(value: Any, trusted: Any) -> tuple[Any, dict[str, Any]]:
    """Find a loader's class, and the arguments that follow from where it was found."""
    if not isinstance(trusted, bool | None):
        raise UsageError(f"trust_remote_code is {trusted!r}; it must be True or False.")
    if _is_builder_class(value):
        return value, {"hash": _class_hash(value), "base_path": os.getcwd()}
    if _is_recipe(value):
        from tokenmill.hf.text_builder import RecipeBuilder

        return RecipeBuilder, {"hash": __version__, "recipe": storage.pin(value)}
    name = catalogue.bundled_name(value)
    copy = catalogue.edited_copy(name) if name else None
    if name and not copy:
        if os.path.isdir(value) and not scripts.script_at(value) and os.listdir(value):
            raise UsageError(
                f"loaders/{name} is both a bundled loader and a folder here. For the files, "
                "give its absolute path. For the loader, rename the folder or run from elsewhere."
            )
        module = importlib.import_module(catalogue.script_module(name))
        return _main_class(module, value), {"hash": __version__}
    script = _trusted_script(value, bool(trusted), copy)
    module = scripts.import_script(script)
    found = {"hash": scripts.code_hash(module.__name__), "base_path": str(script.parent)}
    return _main_class(module, script), found


def _trusted_script(value: Any, trusted: bool, edited: Path | None) -> Path:
    if _is_remote_script(value):
        raise UsageError(
            f"{storage.shown(value)} is a script, and one is never run from a URL. Download it, "
            "read it, and pass its path with trust_remote_code=True (--trust-remote-code)."
        )
    script = scripts.script_at(value)
    if edited and not (script and trusted):
        raise UsageError(
            f"{edited} differs from the installed loader's. To run your copy of the whole folder, "
            "pass trust_remote_code=True (--trust-remote-code). For the installed loader, rename "
            "your copy or run from another folder."
        )
    if script is None:
        raise catalogue.no_such_loader(value)
    if not trusted:
        raise UsageError(
            f"{script} is a loader script, which can run any code. Read it, then pass "
            "trust_remote_code=True (--trust-remote-code). To read the files beside it as data "
            "instead, name them by a glob."
        )
    return script


def _main_class(module: ModuleType, where: object) -> Any:
    """Choose the module's own builder that is not abstract, or else one that it imports."""
    kinds = [k for k in vars(module).values() if _is_builder_class(k) and not inspect.isabstract(k)]
    own = [kind for kind in kinds if kind.__module__ == module.__name__]
    # A builder that another one here extends is a base, whatever it can do alone.
    kinds = own or [kind for kind in kinds if not kind.__module__.startswith(_LIBRARIES)]
    leaves = [a for a in kinds if not any(b is not a and issubclass(b, a) for b in kinds)]
    if not leaves:
        raise UsageError(
            f"{where} defines no complete builder. It needs a class that extends "
            "tokenmill.TextBuilder, tokenmill.TokensBuilder or datasets.GeneratorBasedBuilder."
        )
    if len(leaves) > 1:
        if any(hasattr(kind, "build_input") for kind in leaves):
            raise UsageError(
                f"{where} has several builders: {', '.join(kind.__name__ for kind in leaves)}. "
                "Give each a script of its own, or import the one you mean and pass the class."
            )
        # An old script was written for `datasets`, which took the first.
        log.info("%s has several builders. The first, %s, is used.", where, leaves[0].__name__)
    return leaves[0]


def _class_hash(kind: type) -> str:
    """Hash the file that defines a class, and the class too, since a notebook's has no file."""
    from datasets.fingerprint import Hasher

    from tokenmill.hf.builder import LoaderBuilder

    if issubclass(kind, LoaderBuilder):  # its prepared copies are filed under the rows they hold
        stated = {name: getattr(kind, name, None) for name in _STATED}
        code = json.dumps(stated, default=str)
    else:
        try:
            code = Hasher.hash(kind)
        except (TypeError, pickle.PicklingError):
            log.warning("%s cannot be hashed, so it is prepared anew each time.", kind.__name__)
            code = uuid.uuid4().hex
    return digest((scripts.code_hash(kind.__module__) + code).encode())


def _is_builder_class(value: object) -> bool:
    return inspect.isclass(value) and any(
        (base.__module__, base.__name__) == ("datasets.builder", "DatasetBuilder")
        for base in value.__mro__
    )


def _is_recipe(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and os.fspath(value).lower().endswith(".toml")


def _is_remote_script(value: object) -> bool:
    if not isinstance(value, str) or not storage.is_remote(value) or storage.is_glob(value):
        return False
    return value.partition("?")[0].endswith(".py")
