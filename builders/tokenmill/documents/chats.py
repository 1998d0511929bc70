"""Make documents of conversations: the text that their template gives, and where its turns lie.

A reader finds each row's messages and the fields beside them. They are rendered here, after the
filters and while the row's place is still known, so that a bad conversation is named and can be
skipped.
"""

from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from tokenmill.documents import arrays
from tokenmill.documents.documents import TURNS
from tokenmill.documents.fields import MESSAGES
from tokenmill.documents.reading import MEND, Damage, Reading, Rows
from tokenmill.errors import ConversationError

_ROWS_AT_A_TIME = 512


def rendered(reading: Reading, rows: Rows) -> Iterator[Rows]:
    for first in range(0, len(rows.content), _ROWS_AT_A_TIME):
        yield _rendered(reading, rows.each(itemgetter(slice(first, first + _ROWS_AT_A_TIME))))


def _rendered(reading: Reading, rows: Rows) -> Rows:
    assert reading.render is not None
    texts, turns, good = [], [], np.ones(len(rows.content), np.bool_)
    is_arrow = isinstance(rows.extras[MESSAGES], pa.Array)
    values = {name: _values(column) for name, column in rows.extras.items()}
    contents = values.pop(MESSAGES)
    named = reading.options.prompt or ()
    values = {name: some for name, some in values.items() if some.count(None) < len(some)}
    nested = [name for name in values if "." in name and name not in named]
    for index, content in enumerate(contents):
        text = edges = None
        row = {name: some[index] for name, some in values.items()}
        try:
            if content is _UNDECODABLE or _UNDECODABLE in row.values():
                raise ConversationError("it is not valid UTF-8")
            prompts = [row.pop(name, None) for name in named]
            for name in nested:
                if (value := row.pop(name)) is not None:
                    row[name.rpartition(".")[2]] = value
            if content not in (None, ""):
                text, edges = reading.render(content, row, prompts, is_arrow)
        except ConversationError as error:
            cause = f"the conversation cannot be used: {str(error).rstrip('.')}"
            damage = Damage(cause, error.way_out or MEND, reading.place(rows, index))
            reading.lose(damage, "the conversation")
            good[index] = False
        texts.append(text)
        turns.append(edges)
    columns = {**rows.columns, TURNS: arrays.from_bytes(turns).view(pa.large_binary())}
    return rows._replace(content=arrays.from_bytes(texts), columns=columns, extras={}).keep(good)


_UNDECODABLE = object()


def _values(column: Any) -> list[Any]:
    """List a column's Python values, with `_UNDECODABLE` for each that is not UTF-8."""
    if not isinstance(column, pa.Array):
        return list(column)
    try:
        return list(column.to_pylist())
    except UnicodeDecodeError:
        if len(column) == 1:
            return [_UNDECODABLE]
        return [value for row in range(len(column)) for value in _values(column[row : row + 1])]
