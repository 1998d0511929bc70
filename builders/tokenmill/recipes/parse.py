"""Read a recipe from TOML. Every key and type is checked, so a slip fails before any work."""

import difflib
import io
import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenmill import catalogue, storage
from tokenmill.documents import Filter, ReadOptions
from tokenmill.documents.kept import parse_keep
from tokenmill.errors import UsageError
from tokenmill.recipes.recipe import Location, Recipe, Source, check_name, weight_of
from tokenmill.report import printable
from tokenmill.storage.hub_address import REPO_ID

_MOST_BYTES = 4 << 20

_TEXT = ((str,), "a string")
_GLOBS = ((str, list), "a string or a list of strings")
_VALUE = ((str, bool, int, float), "a string, a number, true or false")
_VALUES = ((list, tuple), "a list")
_READING = ("text_field", "separator", "encoding", "on_error", "explode", "quoting", "messages")
_PLAIN = ("repo", "revision", "config", "order", "domain", "license")

Keys = Mapping[str, tuple[tuple[type, ...], str]]

_RECIPE: Keys = {
    "seed": ((int,), "a whole number"),
    "tokenizer": _TEXT,
    "chat_template": _TEXT,
    "keep": _GLOBS,
    "sources": ((dict,), "tables named [sources.NAME]"),
}
_SOURCE: Keys = {
    "files": _GLOBS,
    "holdout": _GLOBS,
    "keep": _GLOBS,
    "train_on_all": ((bool,), "true or false"),
    "weight": ((int, float, str), "a number"),
    "filters": ((list,), 'a list such as [{ field = "language", equals = "en" }]'),
    **dict.fromkeys((*_READING, "completion", *_PLAIN), _TEXT),
    "prompt": _GLOBS,
}
_FILTER: Keys = {
    "field": _TEXT,
    **dict.fromkeys(("equals", "not_equals", "min", "max", "above", "below"), _VALUE),
    **dict.fromkeys(("in", "not_in"), _VALUES),
}
_OPERATORS = {
    **dict.fromkeys(("==", "=", "in"), "in"),
    **dict.fromkeys(("!=", "not in"), "not_in"),
    ">=": "min",
    "<=": "max",
    ">": "above",
    "<": "below",
}
_EXAMPLE = '[("score", ">=", 3)]'


def load_recipe(name_or_path: Location) -> Recipe:
    """Load a bundled recipe by name, or a TOML file by path or URL."""
    given = os.fspath(name_or_path)
    bundled = catalogue.recipe_files()
    file = storage.stat(bundled.get(given.lower().replace("_", "-"), given))
    shown = storage.shown(given)
    if file is None:
        raise UsageError(
            f"There is no recipe {shown!r}. Name a TOML file, or one of: {', '.join(bundled)}."
        )
    folder = None if file.url in bundled.values() else storage.parent(file.url)
    try:
        return _recipe(_document(file), Path(file.name).stem, folder)
    except UsageError as error:
        raise UsageError(printable(f"{shown}: {error}")) from None


def _document(file: storage.File) -> dict[str, Any]:
    if file.size > _MOST_BYTES:
        raise UsageError(f"It is {file.size:,} bytes; a recipe may have {_MOST_BYTES:,}.")
    data = storage.read_bytes(file.url)
    try:
        return tomllib.loads(io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read())
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"line {line}: it does not decode. Save the recipe as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"It is not valid TOML: {error}.") from None


def _check(table: Any, keys: Keys, where: str) -> None:
    if not isinstance(table, dict):
        raise UsageError(f"Expected a table for {where}, not {repr(table)[:60]}.")
    for key, value in table.items():
        if key not in keys:
            near = difflib.get_close_matches(key[:100].strip().lower(), keys, 1)
            hint = f"Did you mean {near[0]!r}?" if near else f"The keys are {', '.join(keys)}."
            raise UsageError(f"Unknown key {key[:100]!r} in {where}. {hint}")
        types, wanted = keys[key]
        if type(value) not in types:
            raise UsageError(f"{key} in {where} is {repr(value)[:60]}; it must be {wanted}.")


def _recipe(table: dict[str, Any], name: str, folder: str | None) -> Recipe:
    _check(table, _RECIPE, "the top level")
    if not table.get("sources"):
        raise UsageError("It has no source. Add a [sources.NAME] table with `files` or `repo`.")
    if not 0 <= (seed := table.get("seed", 0)) < 2**63:
        raise UsageError("seed must be at least 0 and below 2**63.")
    tokenizer, template = (_beside(folder, table.get(k)) for k in ("tokenizer", "chat_template"))
    keep = table.get("keep", [])
    sources = tuple(_source(source, own, keep) for source, own in table["sources"].items())
    return Recipe(name, sources, seed, tokenizer, folder, template)


def _beside(folder: str | None, name: str | None) -> str | None:
    """Return the path of the file of this name beside the recipe, or the name if there is none."""
    if name and folder and os.path.exists(path := os.path.join(folder, name)):
        return path
    return name or None


def _source(name: str, table: Any, keep: Any) -> Source:
    check_name(name, "A source's name")
    where = f"[sources.{name}]"
    _check(table, _SOURCE, where)
    if "files" not in table and "repo" not in table:
        raise UsageError(f"{where} needs `files` or `repo`.")
    if "repo" in table and not REPO_ID.fullmatch(table["repo"]):
        raise UsageError(f"repo in {where} is {table['repo']!r}; it must be OWNER/NAME.")
    if "revision" in table and not ("repo" in table and table["revision"].strip()):
        raise UsageError(f"revision in {where} must name a branch, tag or commit of a `repo`.")
    if {"repo", "config", "files"} <= table.keys():
        raise UsageError(f"{where} has both `config` and `files`. Keep one.")
    if table.get("order", "sorted") not in ("sorted", "shuffled"):
        raise UsageError(f"order in {where} is {table['order']!r}, not 'sorted' or 'shuffled'.")
    if "domain" in table:
        check_name(table["domain"], f"domain in {where}")
    try:
        keys = (*_READING, "prompt", "completion")
        options = ReadOptions.from_flags(**{key: table[key] for key in keys if key in table})
        filters = parse_filters(table.get("filters", []))
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None
    return Source(
        name,
        files=_globs(table, "files", where) or (),
        holdout=_globs(table, "holdout", where),
        weight=weight_of(name, table.get("weight")),
        options=options,
        train_on_all=table.get("train_on_all", False),
        filters=filters,
        keep=parse_keep(table.get("keep", keep), f"keep in {where}"),
        **{key: table.get(key) for key in _PLAIN},
    )


def _globs(table: dict[str, Any], key: str, where: str) -> tuple[str, ...] | None:
    if key not in table:
        return None
    globs = [table[key]] if isinstance(table[key], str) else table[key]
    if not globs or not all(isinstance(glob, str) and glob.strip() for glob in globs):
        raise UsageError(f"{key} in {where} must be a path or a glob, or a list of them.")
    return tuple(globs)


def parse_filters(given: Any) -> tuple[Filter, ...]:
    """Parse filters that must all pass: a recipe's tables, or the triples of `datasets`."""
    if isinstance(given, dict):
        given = [given]
    if not isinstance(given, list | tuple):
        raise UsageError(f"filters is {given!r:.60}; it must be a list such as {_EXAMPLE}.")
    if len(given) == 1 and _is_several(given[0]) and all(map(_is_several, given[0])):
        given = given[0]  # pyarrow's form for alternatives, with only one
    return tuple(test for item in given for test in _filters(item))


def _filters(item: Any) -> list[Filter]:
    if isinstance(item, Filter):
        return [item]
    if _is_several(item):
        if len(item) != 3 or not all(isinstance(word, str) for word in item[:2]):
            raise UsageError(
                f"The filter {item!r:.60} is not (field, operator, value), as in {_EXAMPLE}. "
                "All filters must pass; alternatives are written with 'in'."
            )
        field, operator, value = item
        if operator not in _OPERATORS:
            raise UsageError(f"A filter's operator is one of {list(_OPERATORS)}, not {operator!r}.")
        return [Filter(field, _OPERATORS[operator], _several(value))]
    table = item
    _check(table, _FILTER, "a filter")
    if "field" not in table or len(table) < 2:
        raise UsageError(f"A filter needs `field` and one of {', '.join(list(_FILTER)[1:])}.")
    return [
        Filter(table["field"], key.replace("equals", "in"), _several(value))
        for key, value in table.items()
        if key != "field"
    ]


def _several(value: Any) -> tuple[Any, ...]:
    return tuple(value) if _is_several(value) else (value,)


def _is_several(value: Any) -> bool:
    return isinstance(value, list | tuple | set | frozenset)
