"""`tokenmill.build`."""

import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from tokenmill import storage
from tokenmill.api.build_inputs import Inputs, find, make_request, public_name
from tokenmill.counts import Count, parse_count
from tokenmill.documents import ReadOptions
from tokenmill.errors import UsageError
from tokenmill.materialize.estimate import estimate
from tokenmill.materialize.options import SHARD_TOKENS, VAL_RATIO, Placement, Shape, parse_part
from tokenmill.materialize.request import Request
from tokenmill.materialize.run import pinned_revisions, resume_swap, run_build
from tokenmill.materialize.summary import BuildResult

Path = str | os.PathLike[str]


def build(
    inputs: Any = None,
    out: Path | None = None,
    tokenizer: Any = None,
    *,
    source: Mapping[str, Any] | None = None,
    weight: Mapping[str, Any] | None = None,
    recipe: Path | None = None,
    config: str | None = None,
    data_dir: Path | None = None,
    argument: Mapping[str, Any] | None = None,
    tokens: Count | None = None,
    in_order: bool = False,
    val_ratio: float = VAL_RATIO,
    val_tokens: Count | None = None,
    file_splits: Any = None,
    text_field: str | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    on_error: str = "fail",
    eos: str | None = None,
    bos: bool = False,
    dtype: Any = None,
    shard_tokens: Count = SHARD_TOKENS,
    workers: int | None = None,
    ray: str | None = None,
    part: str | tuple[int, int] | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
) -> BuildResult:
    """Write `inputs` to `out` as shards. Calling it again resumes an interrupted build.

    `inputs` is a path, glob or URL, a list of those, `"loaders/<name>"`, a recipe, a `Tokens`, or a
    Hugging Face dataset. The keywords are the flags of `tokenmill build`; those that the command
    repeats (`source`, `weight`, `argument`) are dicts.
    """
    if not isinstance(out, str | os.PathLike) or not os.fspath(out):
        raise UsageError("Say where to build: pass `out`, a folder.")
    for name, value in {"source": source, "weight": weight, "argument": argument}.items():
        if not isinstance(value, Mapping | None):
            raise UsageError(f"`{name}` is a dict by name, not a {type(value).__name__}.")
    listed, recipe = inputs_and_recipe(inputs, recipe)
    given = Inputs(
        inputs=listed,
        sources=source or {},
        weights=weight or {},
        recipe=None if recipe is None else os.fspath(recipe),
        config=config,
        data_dir=None if data_dir is None else os.fspath(data_dir),
        file_splits=file_splits,
        reading=ReadOptions(text_field, separator, encoding, on_error),
        loader_arguments=argument or {},
    )
    shape = Shape(
        tokens=None if tokens is None else parse_count(tokens, "--tokens"),
        in_order=bool(in_order),
        val_ratio=val_ratio,
        val_tokens=None if val_tokens is None else parse_count(val_tokens, "--val-tokens"),
        bos=bool(bos),
        shard_tokens=parse_count(shard_tokens, "--shard-tokens"),
    )
    placement = Placement(
        workers=None if workers is None else parse_count(workers, "--workers"),
        ray=ray,
        part=None if part is None else parse_part(part),
        overwrite=overwrite,
    )
    folder = storage.pin(out)
    if folder.startswith(("hf://", "http://", "https://")):
        raise UsageError(
            f"Cannot build into {storage.public(folder)}. Build to a folder, and push it."
        )
    if storage.stat(folder):
        raise UsageError(f"{folder} is a file. --out must be a folder.")
    swapped = not dry_run and resume_swap(folder)
    found = find(given, shape, folder, pinned_revisions(folder, overwrite and not swapped))
    request = make_request(found, tokenizer, eos, dtype)
    request = replace(request, command=rebuild_command(given, request, eos, dtype))
    return estimate(request, folder) if dry_run else run_build(request, folder, placement, swapped)


def inputs_and_recipe(inputs: Any, recipe: Path | None) -> tuple[list[Any], Path | None]:
    """The inputs as a list. One that stands alone may be a recipe."""
    if not isinstance(inputs, list | tuple):
        inputs = [] if inputs is None else [inputs]
    if recipe is None and len(inputs) == 1 and _is_recipe(inputs[0]):
        return [], inputs[0]
    return list(inputs), recipe


def _is_recipe(value: Any) -> bool:
    if not isinstance(value, str | os.PathLike):
        return False
    name = os.fspath(value)
    return name.lower().endswith(".toml") or (name == "gpt-u" and not os.path.exists(name))


def rebuild_command(given: Inputs, request: Request, eos: str | None, dtype: Any) -> list[str]:
    """The command that gives the same bytes, with nothing in it that is private to this machine."""
    sources = [
        (name, path)
        for name, value in given.sources.items()
        for path in (value if isinstance(value, list | tuple) else [value])
    ]
    if not all(isinstance(v, str | os.PathLike) for v in [*given.inputs, *(p for _, p in sources)]):
        return []  # a Python object has no name on a command line
    compound = (list, tuple, dict)  # which may hold private paths
    if any(isinstance(v, compound) for v in [given.file_splits, *given.loader_arguments.values()]):
        return []
    words = ["tokenmill", "build", *map(public_name, given.inputs)]
    words += [
        word for name, path in sources for word in ("--source", f"{name}={public_name(path)}")
    ]
    for name in sorted(given.weights):
        words += ["--weight", f"{name}={(request.weights or {}).get(name, 0)}"]
    for name, value in given.loader_arguments.items():
        named = isinstance(value, os.PathLike) or (isinstance(value, str) and os.sep in value)
        words += ["--argument", f"{name}={public_name(value) if named else value}"]
    paths = {"recipe": given.recipe, "data_dir": given.data_dir, "file_splits": given.file_splits}
    flags: dict[str, Any] = {
        **{k: public_name(v) for k, v in paths.items() if isinstance(v, str | os.PathLike)},
        "config": given.config,
        "tokenizer": request.tokenizer.name if request.tokenizer else None,
        "eos": eos,
        "dtype": None if dtype is None else request.info.dtype.name,
        **asdict(given.reading),
        **asdict(request.shape),
    }
    usual = asdict(ReadOptions()) | asdict(Shape(seed=request.shape.seed))
    for name, value in flags.items():
        if value != usual.get(name):
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return words
