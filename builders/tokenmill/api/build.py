"""`tokenmill.build`."""

import os
import pathlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from tokenmill import storage
from tokenmill.api.build_loader import loader_offer
from tokenmill.building.begun import as_begun
from tokenmill.building.build import Build
from tokenmill.building.estimate import estimate
from tokenmill.building.inputs import is_recipe, open_inputs
from tokenmill.building.run import resume_swap, resumed_plan, run_build
from tokenmill.building.saved_plan import Plan
from tokenmill.building.spec import SHARD_TOKENS, VAL_RATIO, BuildSpec
from tokenmill.building.summary import BuildResult
from tokenmill.building.widening import KnownTypes
from tokenmill.counts import Count
from tokenmill.documents import ReadOptions
from tokenmill.documents.kept import ColumnsOutgrown
from tokenmill.errors import UsageError
from tokenmill.hf.load import is_loader, loader_name
from tokenmill.report import flag, log
from tokenmill.storage.globs import WILDCARD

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
    trust_remote_code: bool = False,
    tokens: Count | None = None,
    in_order: bool = False,
    val_ratio: float = VAL_RATIO,
    val_tokens: Count | None = None,
    file_splits: Any = None,
    text_field: str | None = None,
    messages: str | None = None,
    prompt: str | Sequence[str] | None = None,
    completion: str | None = None,
    chat_template: Path | None = None,
    allow_dropped: str | Sequence[str] | None = None,
    allow_special: str | Sequence[str] | None = None,
    keep: str | Sequence[str] | Mapping[str, str] | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    quoting: str | None = None,
    on_error: str | None = None,
    eos: str | None = None,
    bos: bool | None = None,
    no_bos: bool = False,
    no_eos: bool = False,
    eos_id: int | None = None,
    dtype: Any = None,
    shard_tokens: Count = SHARD_TOKENS,
    workers: int | None = None,
    ray: str | None = None,
    part: str | tuple[int, int] | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
    subset: str | None = None,
    partial: bool = False,
    train_on_all: bool = False,
    add_eos: bool = False,
) -> BuildResult:
    """Write `inputs` to `out` as shards. Calling it again resumes an interrupted build.

    `inputs` is a path, glob or URL of text or tokens, a list of those, a loader (its name, its
    script or a builder class), a recipe, a `Tokens`, or a Hugging Face dataset. The keywords are
    the flags of `tokenmill build`; repeated ones (`source`, `weight`, `argument`) are dicts.
    """
    options = dict(locals())  # the arguments, since nothing else is defined yet
    del options["out"], options["dry_run"]
    if not isinstance(out, str | os.PathLike) or not os.fspath(out):
        raise UsageError("Say where to build: pass `out`, a folder.")
    options["inputs"], options["recipe"] = inputs_and_recipe(inputs, recipe)
    spec = BuildSpec.from_arguments(**options)
    folder = storage.pin(out)
    if not storage.is_writable(folder):
        raise UsageError(
            f"Cannot build into {storage.public(folder)}. Build to a folder, and push it."
        )
    if storage.stat(folder):
        raise UsageError(f"{folder} is a file. --out must be a folder.")
    swapped = not dry_run and resume_swap(folder)
    replacing = overwrite and not swapped
    begun = spec if replacing else as_begun(spec, folder)
    ready = _prepare_to_resume(begun, folder, resumed_plan(folder, replacing))
    if begun.bos != spec.bos and _omits_bos(ready):
        log.warning(
            "%s was begun with no BOS, and stays so. Pass --overwrite to follow the tokenizer's "
            "template, or --no-bos to keep it without this note.",
            storage.public(folder),
        )
    return estimate(ready, folder) if dry_run else _run_widening(begun, ready, folder, swapped)


def _prepare_to_resume(spec: BuildSpec, out: str, plan: Plan | None) -> Build:
    """Prepare a build with the commits of `plan`, and with its types if the files are the same."""
    revisions = plan.revisions if plan else {}
    if plan and (known := KnownTypes.recorded(plan.inputs)).by_input:
        ready = prepare(replace(spec, known_types=known), out, revisions)
        sizes = {(file.name, file.size) for feed in ready.feeds for file in feed.files}
        if all(file[:2] in sizes for files in plan.files for file in files):
            return ready
    return prepare(replace(spec, known_types=KnownTypes(thorough=bool(spec.part))), out, revisions)


def _run_widening(spec: BuildSpec, ready: Build, out: str, swapped: bool) -> BuildResult:
    """Run a build, and start it again with wider columns whenever a row does not fit them."""
    while True:
        try:
            return run_build(ready, out, swapped)
        except ColumnsOutgrown as error:
            if ready.spec.part:  # the other parts would go on with the old columns
                raise
            log.info("%s. The build starts again with wider columns.", error.cause)
            known = ready.spec.known_types.after(error)
        revisions = {
            repo: commit for feed in ready.feeds for repo, commit in feed.revisions.items()
        }
        ready = prepare(replace(spec, known_types=known, overwrite=True), out, revisions)


def prepare(spec: BuildSpec, out: str, revisions: Mapping[str, str] | None = None) -> Build:
    """List the inputs and load the tokenizer. Nothing is written."""
    opened = open_inputs(spec, out, revisions or {}, loader_offer(spec))
    return replace(opened, command=_command(opened))


def _omits_bos(ready: Build) -> bool:
    """Tell whether text is stored without the BOS that the tokenizer's template would add."""
    in_template = bool(ready.tokenizer and ready.tokenizer.template_start)
    return ready.adds_delimiters and in_template and not ready.spec.bos


def inputs_and_recipe(inputs: Any, recipe: Path | None) -> tuple[list[Any], Path | None]:
    """Return the inputs as a list, and the recipe, which an input that stands alone may be."""
    if not isinstance(inputs, list | tuple):
        inputs = [] if inputs is None else [inputs]
    if recipe is None and len(inputs) == 1 and is_recipe(inputs[0]):
        return [], inputs[0]
    return list(inputs), recipe


def _command(ready: Build) -> list[str]:
    """Spell a command that gives the same bytes, and names nothing private to this machine."""
    spec = ready.spec
    sources = [
        (name, path)
        for name, value in spec.source.items()
        for path in (value if isinstance(value, list | tuple) else [value])
    ]
    if not all(isinstance(v, str | os.PathLike) for v in [*spec.inputs, *(p for _, p in sources)]):
        return []  # a Python object has no name on a command line
    compound = (list, tuple, dict)  # which may hold private paths
    if any(isinstance(v, compound) for v in [spec.file_splits, *spec.argument.values()]):
        return []
    words = ["tokenmill", "build", *map(_public_name, spec.inputs)]
    for name, path in sources:
        words += ["--source", f"{name}={_public_name(path)}"]
    for name in sorted(spec.weight):
        words += ["--weight", f"{name}={(ready.weights or {}).get(name, 0)}"]
    for name, value in spec.argument.items():
        named = isinstance(value, os.PathLike) or (isinstance(value, str) and os.sep in value)
        words += ["--argument", f"{name}={_public_name(value) if named else value}"]
    for name, field in spec.keep:
        words += ["--keep", field if name == field and "=" not in field else f"{name}={field}"]
    for token in spec.allow_special:
        words += ["--allow-special", token]
    for name in spec.allow_dropped:
        words += ["--allow-dropped", name]
    for name in spec.reading.prompt or ():
        words += ["--prompt", name]
    paths = {"recipe": spec.recipe, "data_dir": spec.data_dir, "file_splits": spec.file_splits}
    paths["chat_template"] = spec.chat_template
    flags: dict[str, Any] = {
        **{k: _public_name(v) for k, v in paths.items() if isinstance(v, str | os.PathLike)},
        "config": spec.config,
        "subset": spec.subset,
        "partial": spec.partial or None,
        "train_on_all": spec.train_on_all or None,
        "tokenizer": ready.tokenizer.name if ready.tokenizer else None,
        "trust_remote_code": spec.trust_remote_code or None,
        "eos": spec.eos,
        "eos_id": spec.eos_id,
        "dtype": None if spec.dtype is None else ready.info.dtype.name,
        **asdict(spec.reading),
        **spec.sharding(),
        "allow_special": (),  # it is spelled out above
        "prompt": None,
        "messages": None if spec.reading.prompt else spec.reading.messages,
        "completion": spec.reading.messages if spec.reading.prompt else None,
        "bos": spec.bos or None,
        "no_bos": _omits_bos(ready) or None,
    }
    usual = asdict(ReadOptions()) | BuildSpec(seed=spec.seed).sharding()
    if spec.recipe:  # which may have a rule of its own, so even "fail" is spelled out
        flags["on_error"], usual["on_error"] = spec.on_error, None
    for name, value in flags.items():
        if value != usual.get(name):
            words += [flag(name)] if value is True else [flag(name), str(value)]
    return words


def _public_name(value: Any) -> str:
    """Name an input as a card may show it: no folders above it, and no credentials."""
    name: str = os.fspath(value)
    if is_loader(value):
        return loader_name(value)
    if not storage.is_remote(name) and not os.path.exists(path := storage.pin(name)):
        # A glob keeps its pattern, from below the last folder that is there: `*/part.jsonl`.
        root = next(folder for folder in pathlib.Path(path).parents if folder.is_dir())
        if WILDCARD.search((below := pathlib.Path(path).relative_to(root)).parts[0]):
            return below.as_posix()
    return storage.public(name)
