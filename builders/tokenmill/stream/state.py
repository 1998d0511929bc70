"""A stream's saved state: how it is written and read back.

A state is a step, and all that decides which rows came before it. It holds no cursor, because
cursors follow from the schedules.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, get_type_hints

from tokenmill import storage
from tokenmill.errors import DataError, UsageError
from tokenmill.splits import VALIDATION
from tokenmill.storage.checksums import digest
from tokenmill.stream.schedule import Schedule
from tokenmill.stream.source import SourceRecord
from tokenmill.stream.spec import StreamSpec
from tokenmill.stream.timeline import Shares

FORMAT, VERSION = "tokenmill-stream", 1

_MAX_FILE_BYTES = 64 << 20

# The fields of a `StreamSpec` that JSON holds as they are.
_OPTIONS = {
    "seed": int,
    "shuffle": bool | str,
    "split": str,
    "packing": str | None,
    "boundaries": bool,
    "dtype": str | None,
    "eos_id": int | None,
    "partial": bool,
}
_RECORD_FIELDS = get_type_hints(SourceRecord)


@dataclass(frozen=True)
class StreamState:
    """A step, and all that decides a stream's rows before and after it."""

    spec: StreamSpec
    sources: tuple[SourceRecord, ...]  # a source's place here is its slot, which never changes
    shares: Schedule[Shares]  # what the weights come to, by slot
    remixed_at: int = 0
    step: int = 0


def write_state(state: StreamState, rows: int) -> dict[str, Any]:
    """As JSON holds it. `rows`, those before the state's step, are there for people to read."""
    spec = state.spec
    fields = {
        "format": FORMAT,
        "version": VERSION,
        "step": state.step,
        "rows": rows,
        "context_size": spec.context_size,
        **{name: getattr(spec, name) for name in _OPTIONS},
        "split": VALIDATION if spec.split == "val" else spec.split,  # as version 1 spells it
        "epochs": None if spec.epochs is None else str(spec.epochs),
        "batch_size": [[first, size] for first, size in spec.batch_size.items()],
        "weights": [[first, list(map(str, shares))] for first, shares in state.shares.items()],
        "remixed_at": state.remixed_at,
        "sources": [dict(vars(record)) for record in state.sources],
    }
    return {**fields, "checksum": _checksum(fields)}


def read_state_file(location: str) -> Any:
    """What a JSON file holds. A checkpoint of torch's is a pickle, which is never opened."""
    try:
        return json.loads(storage.read_bytes(location, 0, _MAX_FILE_BYTES))
    except (ValueError, RecursionError) as error:
        raise DataError(
            f"{location} is not a stream state in JSON ({error}). "
            "Save one with json.dump(stream.state_dict(), file)."
        ) from None


def read_state(saved: object) -> StreamState:
    if not isinstance(saved, Mapping) or saved.get("format") != FORMAT:
        raise UsageError(
            "This is not the state of a TokenStream. Pass the dict that its state_dict() gave."
        )
    if saved.get("version") != VERSION:
        raise DataError(
            f"The stream state has version {saved.get('version')!r}, and this tokenmill reads "
            f"version {VERSION}. Upgrade tokenmill."
        )
    try:
        fields = dict(saved)
        if fields.pop("checksum") != _checksum(fields):
            raise ValueError("its checksum does not match")
        spec = StreamSpec.parse(
            context_size=_whole(fields["context_size"]),
            batch_size={_whole(at): size for at, size in fields["batch_size"]},
            epochs=None if fields["epochs"] is None else _fraction(fields["epochs"]),
            **_checked(fields, _OPTIONS),
        )
        state = StreamState(
            spec,
            tuple(SourceRecord(**_checked(one, _RECORD_FIELDS)) for one in fields["sources"]),
            Schedule.of({_whole(at): _shares(shares) for at, shares in fields["weights"]}),
            _whole(fields["remixed_at"]),
            _whole(fields["step"]),
        )
        if state.shares.steps[:1] != (0,):
            raise ValueError("a schedule does not begin at step 0")
        for shares in state.shares.values:
            pairs = zip(shares, state.sources, strict=True)
            if any(share and one.rows < 1 for share, one in pairs):
                raise ValueError("a source with no rows has a weight")
    except (KeyError, TypeError, ValueError, ZeroDivisionError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise DataError(
            f"The stream state is damaged or was edited: {cause}. Use another checkpoint's. "
            "To go to another step, load a state as it was saved and then call seek(step)."
        ) from None
    return state


def _checksum(state: dict[str, Any]) -> str:
    return digest(json.dumps(state, sort_keys=True).encode())


def _checked(fields: Mapping[str, Any], types: Mapping[str, Any]) -> dict[str, Any]:
    for name, kind in types.items():
        if not isinstance(fields[name], kind):
            raise TypeError(f"its {name} is of the wrong type")
    return {name: fields[name] for name in types}


def _whole(value: object) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError("a count is out of range")
    return value


def _fraction(text: object) -> Fraction:
    return Fraction(*map(int, str(text).split("/")))


def _shares(texts: list[str]) -> Shares:
    shares = tuple(map(_fraction, texts))
    if sum(shares) != 1 or min(shares) < 0:
        raise ValueError("its weights are not shares of 1")
    return shares
