"""`tokenmill.annotate`."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import DTypeLike

from tokenmill import storage
from tokenmill.counts import Count
from tokenmill.curate.annotating.function_columns import check_spread, function_column
from tokenmill.curate.annotating.output import check_column_name, refuse_same_names, write_columns
from tokenmill.curate.annotating.scan import ComputedColumns, Measure, Scan, measured
from tokenmill.curate.annotating.user_function import Function, UserFunction
from tokenmill.curate.candidates import Candidates, Path
from tokenmill.curate.choice import Selection
from tokenmill.curate.joining import Join
from tokenmill.curate.view_output import command_words, file_hashes, view_output
from tokenmill.errors import UsageError
from tokenmill.formats.manifest import WORK
from tokenmill.parallel.units import Spread, part_is_done
from tokenmill.parallel.work import resumable


def annotate(
    path: Path | Sequence[Path],
    out: Path | None = None,
    *,
    signals: bool = False,
    scorer: Mapping[str, Path] | None = None,
    function: Mapping[str, Function | str] | None = None,
    join: Path | None = None,
    on: str | Sequence[str] | None = None,
    encoding: str | None = None,
    keep_finished: bool = False,
    workers: Count | None = None,
    ray: str | None = None,
    part: str | tuple[int, int] | None = None,
    overwrite: bool = False,
    tokenizer: Any = None,
    dtype: DTypeLike | None = None,
    eos_id: int | None = None,
    partial: bool = False,
) -> Selection:
    """Write a view of `path` that has new columns, in every split. Calling it again resumes.

    `signals` adds the quality signals and `flaw`. `scorer` maps columns to folders that
    `train_scorer` wrote. `function` maps columns to callables, or to their `MODULE:FUNCTION`; each
    takes a list of texts, and gives a value or a dict of values for each. `join` is a file whose
    rows are matched `on` one key or several.

    A function that has changed starts again, unless `keep_finished` is true.
    """
    folders = {name: storage.pin(at) for name, at in _by_column(scorer, "--scorer").items()}
    callables, joined = _by_column(function, "--function"), Join.given(join, on, encoding)
    if not (signals or folders or callables or joined):
        raise UsageError("Say what to add: --signals, --scorer, --function or --join.")
    if keep_finished and not callables:
        raise UsageError("--keep-finished is for --function. Pass that too, or leave it out.")
    spread, train = Spread.parse(workers, ray, part), Candidates.open(path, dtype, eos_id, partial)
    functions = [UserFunction.given(name, given) for name, given in callables.items()]
    for each in functions:
        check_spread(each, spread)
    command = command_words(
        "annotate",
        signals=bool(signals),
        scorer=[f"{name}={os.path.basename(at)}" for name, at in folders.items()],
        function=[f"{each.column}={each.title}" for each in functions],
        join=joined and storage.public(joined.location),
        on=joined and list(joined.on),
        encoding=encoding,
    )
    output, splits = view_output(out, train, command, overwrite), train.every_split()
    decoder = train.decoder(tokenizer) if signals or functions else None

    # Numba and DuckDB are slow to import, so each is imported only if its columns are asked for.
    measures: dict[str, Measure] = {}
    flaw, files = None, joined.files() if joined else []
    if signals and decoder:
        from tokenmill.curate.annotating.signals import FLAW, Signals

        measures["signals"], flaw = Signals(decoder), FLAW
    if folders:
        from tokenmill.curate.annotating.scorer import SETTINGS, Scores

        measures["scorer"] = Scores.for_data(folders, train, tokenizer)
        files += filter(None, (storage.stat(storage.join(at, SETTINGS)) for at in folders.values()))
    names = [(f"--{flag}", name) for flag, each in measures.items() for name in each.schema.names]
    names += [("--function", name) for name in callables]
    work, scan = os.path.join(output.folder, WORK), Scan.over(splits)
    with contextlib.ExitStack() as stack:
        from_file: list[ComputedColumns] = []
        if joined and not spread.part:
            from tokenmill.curate.annotating.joined import JoinedColumns
            from tokenmill.curate.sql import document_sql

            sql = stack.enter_context(document_sql(splits, joined, tokenizer))
            from_file.append(JoinedColumns(sql, splits))
            names += [("--join", name) for name in from_file[0].schema.names]
            if tokenizer is not None and not (measures or functions or sql.names_text):
                raise UsageError("--join alone has no use for --tokenizer. Leave it out.")
        refuse_same_names(names)
        stack.enter_context(resumable(work, spread.part))
        stack.enter_context(spread.connected(work))
        groups = [measured(label, each, scan, work, spread) for label, each in measures.items()]
        for each in functions:
            assert decoder is not None
            if column := function_column(each, splits, decoder, work, spread, keep_finished):
                groups.append(column)
        if spread.part:
            return Selection(output.folder, {}, {}, {}, {}, part_is_done("annotated"))
        return write_columns(splits, [*groups, *from_file], flaw, output, file_hashes(files))


def _by_column(given: Mapping[str, Any] | None, flag: str) -> Mapping[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise UsageError(f"{flag} needs a name for its column. Pass {flag[2:]}={{'NAME': ...}}.")
    for name in given or ():
        check_column_name(name, flag)
    return given or {}
