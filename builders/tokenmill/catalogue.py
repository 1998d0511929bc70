"""The bundled loaders by name, and what their folders hold. Nothing here imports `datasets`.

`loaders/NAME/` holds the script `NAME.py`. Beside it may lie the recipe `NAME.toml` (with dashes
for underscores), and for stored tokens a `corpus.py`, whose `open_data` lets the name stand
wherever a path to tokens does.
"""

import functools
import importlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokenmill.errors import UsageError

_PACKAGE = "tokenmill.loaders"
_CARDS = "tokenmill.dataset_cards"
# A card's front matter, and the paragraph after its title.
_CARD = re.compile(r"---\n(.*?)\n---\n+#[^\n]*\n+(.*?)(?:\n\n|\Z)", re.DOTALL)
_PATH = re.compile(r"(?:\./)?loaders/(\w+)(?:/|/\1\.py)?")


@functools.cache
def loader_names() -> tuple[str, ...]:
    folders = _root().iterdir()
    return tuple(sorted(each.name for each in folders if (each / f"{each.name}.py").is_file()))


def list_loaders() -> dict[str, dict[str, Any]]:
    """List the bundled loaders by name, each with what its card says of it."""
    return {name: _summary(name) for name in loader_names()}


def _summary(name: str) -> dict[str, Any]:
    import yaml

    card = Path(importlib.import_module(_CARDS).__path__[0], f"{name}.md")
    match = _CARD.match(card.read_text(encoding="utf-8")) if card.is_file() else None
    front = yaml.safe_load(match[1]) if match else {}
    tags, licence = front.get("tags", []), front.get("license")
    is_text = "text-generation" in front.get("task_categories", ["text-generation"])
    return {
        "path": f"loaders/{name}",
        "title": front.get("pretty_name", name),
        "description": " ".join(match[2].split()) if match else "",
        "kind": "tokens" if "pretokenized" in tags else "text" if is_text else "other",
        "license": ", ".join(licence) if isinstance(licence, list) else licence,
        "gated": "gated" in tags,
        "repos": front.get("source_datasets", []),
        "keep": front.get("fields_to_keep", []),
        "card": str(card) if match else None,
    }


def spelled_name(path: object) -> str | None:
    """Return the NAME in `loaders/NAME`, whether or not there is such a loader."""
    if not isinstance(path, str | os.PathLike):
        return None
    match = _PATH.fullmatch(os.fspath(path).replace(os.sep, "/"))
    return match[1] if match else None


def bundled_name(path: object) -> str | None:
    name = spelled_name(path)
    return name if name in loader_names() else None


def script_module(name: str) -> str:
    return f"{_PACKAGE}.{name}.{name}"


def recipe_files() -> dict[str, str]:
    """List the files of the bundled recipes, by the name that `--recipe` takes."""
    files = (_root() / name / f"{name.replace('_', '-')}.toml" for name in loader_names())
    return {file.stem: str(file) for file in files if file.is_file()}


def edited_copy(name: str) -> Path | None:
    """Find a file in `./loaders/NAME/` that differs from the installed loader's."""
    for ours in sorted((_root() / name).iterdir()):
        theirs = Path("loaders", name, ours.name)
        # Lines are compared, since a checkout on Windows ends them differently.
        if (
            ours.is_file()
            and theirs.is_file()
            and theirs.read_bytes().splitlines() != ours.read_bytes().splitlines()
        ):
            return theirs
    return None


def is_token_corpus(path: object) -> bool:
    name = bundled_name(path)
    return name is not None and (_root() / name / "corpus.py").is_file()


def corpus_module(name: str) -> Any:
    return importlib.import_module(f"{_PACKAGE}.{name}.corpus")


def corpus_opener(path: object) -> Callable[..., Any] | None:
    """Return the `open_data` of the token corpus `path`, or None if `path` names no loader."""
    name = bundled_name(path)
    if name is None:
        return None
    if not is_token_corpus(path):
        raise UsageError(
            f"loaders/{name} does not name stored tokens. Make some with "
            f"`tokenmill build loaders/{name} --out FOLDER`, and pass that folder."
        )
    if copy := edited_copy(name):
        raise UsageError(
            f"{copy} differs from the installed loader's, and a path to tokens runs no script. "
            f"Pass the files' own location, or build loaders/{name} with --trust-remote-code. "
            "For the installed loader, rename your copy."
        )
    opener: Callable[..., Any] = corpus_module(name).open_data
    return opener


def _root() -> Path:
    return Path(importlib.import_module(_PACKAGE).__path__[0])


def no_such_loader(value: object) -> UsageError:
    names = ", ".join(f"loaders/{name}" for name in loader_names())
    return UsageError(f"There is no loader {str(value)!r}. The loaders are {names}.")
