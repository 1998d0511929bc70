"""Recognise a local loader script without running it, and import one that the user trusts.

A script runs where it lies, as a module of a package that stands for its folder, so it may import
its neighbours relatively. The package is a stub in `datasets`' modules cache, through which
spawned DataLoader workers find the script too.
"""

import importlib
import importlib.util
import os
import re
import sys
import threading
from pathlib import Path
from types import ModuleType

from tokenmill import storage
from tokenmill.storage.checksums import digest

_PACKAGE = "tokenmill_script_"
_HEAD_BYTES = 1 << 20
_DEFINES_BUILDER = re.compile(
    rb"^class \w+\([^)]*(Based|Dataset|Loader|Text|Tokens)Builder\b"
    rb"|^\s+(BUILDER_CONFIGS\b|def _generate_(examples|tables)\b)"
    rb"|^from tokenmill\.loaders\b",
    re.MULTILINE,
)
_IMPORT_LOCK = threading.RLock()
_imported: dict[str, str] = {}  # by package: the hash of its modules when they were imported


def script_at(path: object) -> Path | None:
    """Return the file that `path` names if it is `x.py`, or a folder `x` that holds `x.py`."""
    if not isinstance(path, str | os.PathLike) or storage.is_remote(os.fspath(path)):
        return None
    place = Path(os.path.abspath(os.path.expanduser(path)))
    script = place / f"{place.name}.py" if os.path.isdir(place) else place
    return script if script.suffix == ".py" and os.path.isfile(script) else None


def is_loader_script(script: Path) -> bool:
    """Tell a loader from other Python files, which are text like any other, without running it."""
    if script.parent.parent.name == "loaders" and script.stem == script.parent.name:
        return True
    with script.open("rb") as file:
        return bool(_DEFINES_BUILDER.search(file.read(_HEAD_BYTES)))


def import_script(script: Path) -> ModuleType:
    """Import the script, or import it again if it or a neighbour that it imports has changed."""
    package = _PACKAGE + digest(os.fsencode(script))
    name = _module_name(package, script)
    with _IMPORT_LOCK:
        if name in sys.modules and _imported.get(package) == code_hash(name):
            return sys.modules[name]
        for stale in modules_of_script(name):
            del sys.modules[stale]
        _make_package(package, script)
        _imported[package] = code_hash(name)
        return sys.modules[name]


def open_package(package: str, script: str) -> None:
    """Run the script as a module of `package`. The stub calls this, here or in a worker."""
    from tokenmill.hf import old_scripts

    sys.modules[package].__path__ = [os.path.dirname(script)]
    name = _module_name(package, Path(script))
    spec = importlib.util.spec_from_file_location(name, script)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Compiled files would litter the user's folder, and hide an edit made within a second.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        with old_scripts.task_templates():
            spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    else:
        # `dill`, which sends a builder to other processes, looks for the module here.
        setattr(sys.modules[package], name.partition(".")[2], module)
    finally:
        sys.dont_write_bytecode = before


def _module_name(package: str, script: Path) -> str:
    return f"{package}.{script.stem.replace('.', '_')}"


def modules_of_script(name: str) -> list[str]:
    """List the module `name`, if it is a script, and the neighbours that it has imported."""
    package = name.partition(".")[0]
    if not package.startswith(_PACKAGE):
        return []
    return sorted(each for each in list(sys.modules) if each.partition(".")[0] == package)


def code_hash(name: str) -> str:
    """Hash the files of the module `name` and of its neighbours, as they are now."""
    modules = [sys.modules.get(each) for each in modules_of_script(name) or [name]]
    files = [Path(getattr(module, "__file__", None) or "") for module in modules]
    return digest(b"\0".join(file.read_bytes() for file in files if file.is_file()))


def _make_package(package: str, script: Path) -> None:
    import datasets

    cache = os.fspath(datasets.config.HF_MODULES_CACHE)
    source = f"import {__name__}\n\n{__name__}.open_package(__name__, {str(script)!a})\n"
    storage.write_bytes(os.path.join(cache, package, "__init__.py"), source.encode())
    if cache not in sys.path:
        sys.path.append(cache)
    importlib.invalidate_caches()
    importlib.import_module(package)
