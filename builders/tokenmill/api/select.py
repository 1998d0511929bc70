"""`tokenmill.select`."""

import os
from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from tokenmill import storage
from tokenmill.counts import Count, parse_count
from tokenmill.curate import thinning
from tokenmill.curate.arranging import Arrangement
from tokenmill.curate.candidates import Candidates, Path
from tokenmill.curate.choice import Choice, Selection
from tokenmill.curate.joining import Join
from tokenmill.curate.query import Query, choose
from tokenmill.curate.sql import document_sql
from tokenmill.curate.view_output import command_words, file_hashes, view_output
from tokenmill.curate.writing import write_view
from tokenmill.errors import UsageError


def select(
    path: Path | Sequence[Path],
    out: Path | None = None,
    *,
    where: str | Sequence[str] | None = None,
    group_by: str | None = None,
    order_by: str | None = None,
    concat_by: str | None = None,
    repeat: str | float | None = None,
    join: Path | None = None,
    on: str | Sequence[str] | None = None,
    encoding: str | None = None,
    skip: Path | Sequence[Path] | None = None,
    tokens: Count | None = None,
    seed: Count | None = None,
    keep_validation: bool = False,
    overwrite: bool = False,
    tokenizer: Any = None,
    dtype: DTypeLike | None = None,
    eos_id: int | None = None,
    partial: bool = False,
) -> Selection:
    """Write a view of the documents of `path` that pass. No token is copied.

    `where`, `group_by`, `order_by`, `concat_by` and `repeat` are SQL expressions. They may name
    the kept columns, `split`, `source`, `document`, `tokens` and `text`, and the columns of the
    file `join`, whose rows are matched `on` one key or several. `skip` is a ranges file. `tokens`
    then takes a sample of what is left.

    `tokens` and `repeat` apply to the training split. The rest apply to every split, unless
    `keep_validation` is true.
    """
    tests = list(where) if isinstance(where, list | tuple) else [] if where is None else [where]
    skips = [skip] if isinstance(skip, str | os.PathLike) else list(skip or ())
    times = str(repeat) if isinstance(repeat, int | float) else repeat
    has_sql = bool(tests) or any(one is not None for one in (group_by, order_by, concat_by, times))
    if not (has_sql or skips or tokens is not None or join is not None):
        raise UsageError(
            "Say what to select: --where, --group-by, --order-by, --concat-by, --repeat, --skip "
            "or --tokens."
        )
    joined = Join.given(join, on, encoding)
    if joined and not has_sql:
        raise UsageError("--join brings in columns for --where or --group-by. Pass one of those.")
    if seed is not None and tokens is None and times is None:
        raise UsageError("--seed chooses what --tokens or --repeat draws. Pass one of those too.")
    if tokens is not None and (concat_by is not None or times is not None):
        raise UsageError(
            "--tokens could be meant before or after --concat-by and --repeat. Run `select` "
            "twice, in the order that you mean."
        )
    wanted = None if tokens is None else parse_count(tokens, "--tokens")
    key = parse_count(seed or 0, "--seed", 0)
    command = command_words(
        "select",
        where=tests,
        group_by=group_by,
        order_by=order_by,
        concat_by=concat_by,
        repeat=times,
        join=joined and storage.public(joined.location),
        on=joined and list(joined.on),
        encoding=encoding,
        skip=list(map(storage.public, skips)),
        tokens=wanted,
        seed=key or None,
        keep_validation=bool(keep_validation),
    )

    train = Candidates.open(path, dtype, eos_id, partial)
    output = view_output(out, train, command, overwrite)
    splits = [train] if keep_validation or not (has_sql or skips) else train.every_split()
    ranges = list(map(storage.pin, skips))
    with document_sql(splits, joined, tokenizer) as sql:
        group = None if group_by is None else sql.expression(group_by, "--group-by")
        parts = None if concat_by is None else sql.key(concat_by, "--concat-by")
        copies = None if times is None else sql.expression(times, "--repeat")
        terms = [] if order_by is None else sql.order(order_by, "--order-by")
        conditions = [sql.expression(text, "--where") for text in tests]
        query = Query(conditions, group, Arrangement(terms, parts, copies, key))
        if tokenizer is not None and not sql.names_text:
            raise UsageError("--tokenizer decodes `text`, which no expression names. Leave it out.")
        chosen = [
            (split, choose(sql, split, query) if has_sql else Choice.of_all(split))
            for split in splits
        ]
        for location in ranges:
            thinning.skip(*chosen[thinning.split_of_ranges(splits, location)], location)
        if wanted is not None:
            thinning.sample(*chosen[0], wanted, key)
        for split, choice in chosen:
            if arrangement := query.arrangement.for_split(split):
                arrangement.apply(sql.database, split, choice)
        files = [*(joined.files() if joined else ()), *filter(None, map(storage.stat, ranges))]
        return write_view(*chosen[0], output, chosen[1:], file_hashes(files))
