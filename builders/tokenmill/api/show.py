"""`tokenmill show`: the text of a document, of a place, or of the rows of a training step."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from tokenmill import storage
from tokenmill.counts import Count, parse_count
from tokenmill.errors import TokenmillError, UsageError
from tokenmill.formats.protocol import OutOfRangeError, Tokens
from tokenmill.order.weights import check_sources
from tokenmill.report import log
from tokenmill.splits import TRAIN
from tokenmill.stream.inputs import Data, Input, Location, open_inputs
from tokenmill.stream.replay import Replay, replay
from tokenmill.stream.spec import StreamSpec
from tokenmill.stream.state import read_state_file
from tokenmill.tokens.compose import with_bounds

_TOKENS_AT_AN_OFFSET = 256


def show(
    path: Data,
    *,
    document: Count | None = None,
    offset: Count | None = None,
    state: Location | Mapping[str, Any] | None = None,
    step: Count | None = None,
    tokens: Count | None = None,
    ids: bool = False,
    tokenizer: Any = None,
    split: str | None = None,
    source: str | None = None,
    dtype: str | None = None,
    eos_id: int | None = None,
    partial: bool = False,
) -> str:
    """The text at one of `document`, `offset` or `state`, under lines that say where it is stored.

    With `state`, `path` is every dataset that the stream read, `step` defaults to the last one
    before the state was saved, and `source` keeps only that source's rows. `tokens` bounds each
    passage. With no tokenizer, or with `ids`, the ids stand in for the text.
    """
    if sum(given is not None for given in (document, offset, state)) != 1:
        raise UsageError("Say what to show: one of --document, --offset or --state.")
    if step is not None and state is None:
        raise UsageError("--step needs --state: a file that holds the stream's state, as JSON.")
    most = None if tokens is None else parse_count(tokens, "--tokens")
    if state is not None:
        if split is not None or eos_id is not None or partial:
            raise UsageError(
                "The state says how to open the data: drop --split, --eos-id, --partial."
            )
        saved = state if isinstance(state, Mapping) else read_state_file(storage.pin(state))
        run = _replay(path, saved, dtype)
        last = max(run.order.state.step - 1, 0)
        number = last if step is None else parse_count(step, "--step", 0)
        render = _Renderer(run.inputs, tokenizer, ids, most)
        return "\n".join(_rows(run, number, source, render))

    spec = StreamSpec.parse(
        split=split or TRAIN, source=source, dtype=dtype, eos_id=eos_id, partial=partial
    )
    inputs = open_inputs(path, spec)
    held: int | None
    if document is not None:
        name, found, start, stop, held = _document(inputs, parse_count(document, "--document", 0))
    else:
        assert offset is not None
        name, found, start, held = _offset(inputs, parse_count(offset, "--offset", 0))
        stop = min(start + (most or _TOKENS_AT_AN_OFFSET), len(found))
    render = _Renderer(inputs, tokenizer, ids, most)
    return f"=== source {name}\n{render(found, start, stop, held)}"


def _replay(data: Data, state: Any, dtype: str | None) -> Replay:
    """Several paths are one source's shards, as a shell's glob gives them, or a dataset each."""
    if not isinstance(data, list | tuple):
        return replay(data, state, dtype)
    if len(data) > 1:
        with contextlib.suppress(TokenmillError):
            joined = replay(data, state, dtype)
            if len(joined.inputs) == len(joined.order.state.sources):
                return joined
    return replay({str(number): path for number, path in enumerate(data)}, state, dtype)


def _rows(run: Replay, step: int, source: str | None, render: "_Renderer") -> Iterator[str]:
    tokens = {one.name: one.tokens for one in run.inputs}
    check_sources([] if source is None else [source], tokens)
    for row, place in enumerate(run.order.reader().locate(step)):
        if source in (None, place.source):
            yield f"=== step {step}, row {row}: source {place.source}, pass {place.passes + 1}"
            for span in place.spans:
                yield render(tokens[place.source], span.start, span.stop, span.document)


def _document(inputs: list[Input], wanted: int) -> tuple[str, Tokens, int, int, int]:
    """Documents and offsets count through the sources in name order, as in `open_tokens`."""
    number = wanted
    for one in inputs:
        tokens = with_bounds(one.tokens)
        if number < (tokens.num_documents or 0):
            start, stop = tokens.bounds(number, number + 1).tolist()
            return one.name, tokens, start, stop, number
        number -= tokens.num_documents or 0
    raise OutOfRangeError(f"There is no document {wanted:,}: the data has {wanted - number:,}.")


def _offset(inputs: list[Input], wanted: int) -> tuple[str, Tokens, int, int | None]:
    offset = wanted
    for one in inputs:
        if offset < len(one.tokens):
            indexed = one.tokens.num_documents is not None
            return one.name, one.tokens, offset, one.tokens.document_at(offset) if indexed else None
        offset -= len(one.tokens)
    raise OutOfRangeError(f"There is no token {wanted:,}: the data has {wanted - offset:,}.")


class _Renderer:
    def __init__(self, inputs: list[Input], tokenizer: Any, ids: bool, most: int | None) -> None:
        self._most, self._spec = most, None
        if tokenizer is None:
            tokenizer = next((one.tokenizer for one in inputs if one.tokenizer), None)
        if tokenizer is None and not ids:
            log.info("This data does not name its tokenizer. Pass --tokenizer to see text.")
        elif not ids:
            from tokenmill.tokenizer import load_tokenizer

            self._spec = load_tokenizer(tokenizer)

    def __call__(self, tokens: Tokens, start: int, stop: int, document: int | None) -> str:
        file, at = tokens.locate(start)
        place = [
            *([] if document is None else [f"document {document}"]),
            f"tokens {start} to {stop - 1}" if stop > start else "empty",
            *([f"from token {at} of {file}"] if file else []),
        ]
        shown = tokens[start : min(stop, start + (self._most or stop))]
        if self._spec is None:
            text = " ".join(map(str, shown.tolist()))
        else:
            from tokenmill.tokenizer import decode

            text = decode(self._spec, shown)
        if left := stop - start - len(shown):
            text += f" [{left:,} more tokens]"
        return f"--- {', '.join(place)}\n{text}"
