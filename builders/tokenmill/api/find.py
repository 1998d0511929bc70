"""`tokenmill.find`: where a text is, and which steps trained on it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tokenmill.counts import Count, parse_count
from tokenmill.errors import UsageError
from tokenmill.formats.protocol import Tokens
from tokenmill.order.weights import check_sources
from tokenmill.report import printable, progress
from tokenmill.search.needle import Needle
from tokenmill.search.run_data import open_looked_at
from tokenmill.search.scan import Found, search
from tokenmill.stream.inputs import Data
from tokenmill.stream.saved_run import Saved
from tokenmill.stream.visits import Visit, visits
from tokenmill.tokenizer import TokenizerSpec, decode
from tokenmill.tokens.document_parts import part_columns
from tokenmill.tokens.vocabulary import tokenizer_of

_TOKENS_AROUND = 12


@dataclass(frozen=True)
class Hit:
    """One place where the text is. `document`, `offset` and `stop` count within `source`."""

    source: str
    document: int | None  # None if nothing says where documents end
    offset: int  # the place of the match's first token
    stop: int  # one past the place of its last token
    columns: dict[str, Any]
    text: str  # the match, with a few words on either side
    steps: list[Visit]  # the rows that held it; empty if no state was given


def find(
    path: Data,
    text: str,
    state: Saved | None = None,
    steps: Count | None = None,
    *,
    limit: Count | None = None,
    tokenizer: Any = None,
    split: str | None = None,
    source: str | None = None,
    dtype: str | None = None,
    eos_id: int | None = None,
    partial: bool = False,
) -> list[Hit]:
    """List every place where `text` occurs as whole words, or the first `limit` of them.

    With `state`, `path` is every dataset that the stream read, and each hit lists the rows that
    held any of it. They are the rows before the state's step, or those of the first `steps` steps.
    """
    opening = {"split": split, "dtype": dtype, "eos_id": eos_id, "partial": partial}
    return list(hits(path, text, state, steps, limit, tokenizer, source, **opening))


def hits(
    path: Data,
    text: str,
    state: Saved | None,
    steps: Count | None,
    limit: Count | None,
    tokenizer: Any,
    source: str | None,
    **opening: Any,
) -> Iterator[Hit]:
    """Check the arguments at once, and return an iterator over the hits that `find` lists."""
    if steps is not None and state is None:
        raise UsageError("--steps needs --state: a file that holds the stream's state, as JSON.")
    most = None if limit is None else parse_count(limit, "--limit")
    asked = None if steps is None else parse_count(steps, "--steps", 0)
    inputs, run = open_looked_at(path, state, source, **opening)
    if run:
        check_sources([] if source is None else [source], [one.name for one in inputs])
        inputs = sorted(
            (one for one in inputs if source in (None, one.name)), key=lambda one: one.name
        )
        absent = [one.name for one in run.order.state.sources if one.dropped]
        if absent and source is None:  # no hit would seem to mean that the run never read the text
            raise UsageError(
                f"The run also read {', '.join(absent)}, which is not in the data given. Add that "
                "data, or search one source with --source."
            )
    named = next((one for one in inputs if one.tokenizer), inputs[0])
    spec = tokenizer_of(named.tokens, named.tokenizer, tokenizer)
    needle = Needle(spec, text)
    last = min(run.order.state.step if asked is None else asked, run.stop) if run else 0

    def every() -> Iterator[Hit]:
        with progress("searching", sum(len(one.tokens) for one in inputs)) as advance:
            for one in inputs:
                tokens = one.tokens
                eos_id = spec.eos_id if tokens.eos_id is None else tokens.eos_id
                for found in search(tokens, needle, eos_id, advance):
                    document, start, stop, _ = found
                    columns = part_columns(tokens, document, start, start + 1)
                    rows = visits(run.order, one.name, start, stop, last) if run else []
                    around = _around(tokens, found, spec)
                    yield Hit(one.name, document, start, stop, columns, around, rows)

    return islice(every(), most)


def _around(tokens: Tokens, found: Found, spec: TokenizerSpec) -> str:
    start = max(found.start - _TOKENS_AROUND, found.within.start)
    stop = min(found.stop + _TOKENS_AROUND, found.within.stop)
    return printable(decode(spec, tokens[start:stop]).strip("\ufffd"))
