"""A stream's saved state: how it is written and read back.

A state is a step, and all that decides which rows came before it. It holds no cursor, because
cursors follow from the schedules. States are written as version 3. Those of versions 1 and 2 are
read by filling in the fields that they lack.
"""

import dataclasses
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeVar

from tokenmill import storage
from tokenmill.errors import DataError, UsageError
from tokenmill.storage.checksums import digest
from tokenmill.stream.batches import IGNORE
from tokenmill.stream.packing.pieces import Losses
from tokenmill.stream.restrict import Restriction
from tokenmill.stream.schedule import Schedule
from tokenmill.stream.source import Context, Cut, SourceRecord
from tokenmill.stream.spec import StreamSpec

T = TypeVar("T")

# A source's place among a state's sources is its slot, which never changes. These are by slot.
Shares = tuple[Fraction, ...]  # they add up to 1
Caps = tuple[Fraction | None, ...]  # in passes

FORMAT, VERSION = "tokenmill-stream", 3

_MAX_FILE_BYTES = 64 << 20

# The fields of a `StreamSpec` and of a `SourceRecord` that JSON holds as they are.
_OPTIONS = {
    "seed": int,
    "shuffle": bool | str,
    "split": str,
    "boundaries": bool,
    "ignore_index": int,
    "dtype": str | None,
    "eos_id": int | None,
    "partial": bool,
    "train_on_all": bool,
}
_RECORD_FIELDS = {
    "name": str,
    "first_name": str,
    "identity": str,
    "tokens": int,
    "packing": str,
    "overlong": str | None,
    "eos_id": int | None,
    "revision": str | None,
    "dropped": bool,
    "divisible": bool | None,
}


@dataclass(frozen=True)
class StreamState:
    """A step, and all that decides a stream's rows before and after it."""

    spec: StreamSpec
    sources: tuple[SourceRecord, ...]
    shares: Schedule[Shares]  # what the weights come to
    caps: Schedule[Caps]  # what `max_passes` comes to; only a remix adds a step to it
    longest: Schedule[int]  # the longest context; only a remix adds a step to it
    skips: Mapping[int, int]  # before a step, how many steps' rows are passed over
    remixed_at: int = 0
    step: int = 0

    @property
    def contexts(self) -> Schedule[Context]:
        return self.spec.context_size.combine(self.longest, Context)

    def is_spread_at(self, step: int) -> bool:
        """Say whether the rows of `step` are rotated among the ranks."""
        spread = self.spec.spread_sources.at(step)
        return max(self.shares.at(step)) < 1 if spread is None else spread


def write_state(state: StreamState, rows: int) -> dict[str, Any]:
    """Turn a state into plain JSON values. `rows`, those before its step, are only for people."""
    spec = state.spec
    fields = {
        "format": FORMAT,
        "version": VERSION,
        "step": state.step,
        "rows": rows,
        "context_size": _pairs(spec.context_size),
        "longest_context": _pairs(state.longest),
        "max_context": spec.max_context,
        **{name: getattr(spec, name) for name in _OPTIONS},
        "epochs": _text(spec.epochs),
        "batch_size": _pairs(spec.batch_size),
        "weights": _pairs(state.shares, lambda shares: list(map(str, shares))),
        "max_passes": _pairs(state.caps, lambda caps: list(map(_text, caps))),
        "skips": [list(pair) for pair in sorted(state.skips.items())],
        "spread_sources": _pairs(spec.spread_sources),
        "remixed_at": state.remixed_at,
        "sources": list(map(_write_record, state.sources)),
    }
    return {**fields, "checksum": _checksum(fields)}


def _write_record(record: SourceRecord) -> dict[str, Any]:
    fields = {name: getattr(record, name) for name in _RECORD_FIELDS}
    return fields | {
        "cuts": [[size, cut._asdict()] for size, cut in sorted(record.cuts.items())],
        "aliases": list(record.aliases),
        "restrictions": [one._asdict() for one in record.restrictions],
    }


def read_state_file(location: str) -> Any:
    """Read a state from a JSON file. A checkpoint of torch's is a pickle, and is never opened."""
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
    if saved.get("version") not in range(1, VERSION + 1):
        raise DataError(
            f"The stream state has version {saved.get('version')!r}, and this tokenmill reads "
            f"up to version {VERSION}. Upgrade tokenmill."
        )
    try:
        fields = dict(saved)
        if fields.pop("checksum") != _checksum(fields):
            raise ValueError("its checksum does not match")
        if fields["version"] < 2:
            fields = _as_version_2(fields)
        if fields["version"] < 3:
            fields = _as_version_3(fields)
        state = _read_fields(fields)
        _check_consistent(state)
    except (KeyError, TypeError, ValueError, ZeroDivisionError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise DataError(
            f"The stream state is damaged or was edited: {cause}. Use another checkpoint's. "
            "To go to another step, load a state as it was saved and then call seek(step)."
        ) from None
    return state


def _as_version_2(fields: dict[str, Any]) -> dict[str, Any]:
    context, sources = fields["context_size"], fields["sources"]
    return fields | {
        "context_size": [[0, context]],
        "longest_context": [[0, context]],
        "max_context": None,
        "max_passes": [[0, [None] * len(sources)]],
        "skips": [],
        "ignore_index": IGNORE,
        "spread_sources": [[0, False]],
        "sources": [{**one, "divisible": None, "cuts": [[context, one]]} for one in sources],
    }


def _as_version_3(fields: dict[str, Any]) -> dict[str, Any]:
    added: dict[str, Any] = {"overlong": None, "aliases": [], "restrictions": []}
    sources = [{**one, **added} for one in fields["sources"]]
    return fields | {"train_on_all": False, "sources": sources}


def _read_fields(fields: Mapping[str, Any]) -> StreamState:
    spec = StreamSpec.parse(
        batch_size=dict(_schedule(fields["batch_size"], _whole).items()),
        epochs=_optional(fields["epochs"], _fraction),
        **_checked(fields, _OPTIONS),
    )
    return StreamState(
        # After a remix the contexts need not all divide the last longest one, as `parse` demands.
        dataclasses.replace(
            spec,
            context_size=_schedule(fields["context_size"], _positive),
            max_context=_optional(fields["max_context"], _positive),
            spread_sources=_schedule(fields["spread_sources"], lambda one: _optional(one, bool)),
        ),
        sources=tuple(map(_record, fields["sources"])),
        shares=_schedule(fields["weights"], _shares),
        caps=_schedule(fields["max_passes"], _caps),
        longest=_schedule(fields["longest_context"], _positive),
        skips={_whole(at): _positive(steps) for at, steps in fields["skips"]},
        remixed_at=_whole(fields["remixed_at"]),
        step=_whole(fields["step"]),
    )


def _check_consistent(state: StreamState) -> None:
    if any(len(caps) != len(state.sources) for caps in state.caps.values):
        raise ValueError("its max_passes are not one a source")
    for shares, context in state.shares.combine(state.contexts, lambda *pair: pair).values:
        if context.longest % context.size:
            raise ValueError("a context does not divide the longest")
        if any(s and not one.rows(context) for s, one in zip(shares, state.sources, strict=True)):
            raise ValueError("a source with no rows has a weight")


def _record(fields: Mapping[str, Any]) -> SourceRecord:
    cuts = {
        _positive(size): Cut(
            _whole(cut["rows"]),
            _optional(cut["block_rows"], _positive),
            _optional(cut["window_blocks"], _positive),
            *(_whole(dict(cut).get(name, 0)) for name in Losses._fields),
        )
        for size, cut in fields["cuts"]
    }
    restrictions = (
        Restriction(_whole(one["step"]), str(one["checksum"]), _positive(one["tokens"]))
        for one in fields["restrictions"]
    )
    return SourceRecord(
        **_checked(fields, _RECORD_FIELDS),
        cuts=cuts,
        aliases=tuple(map(str, fields["aliases"])),
        restrictions=tuple(restrictions),
    )


def _checksum(state: dict[str, Any]) -> str:
    return digest(json.dumps(state, sort_keys=True).encode())


def _pairs(schedule: Schedule[T], write: Callable[[T], Any] = lambda value: value) -> list[Any]:
    return [[step, write(value)] for step, value in schedule.items()]


def _text(number: Fraction | None) -> str | None:
    return None if number is None else str(number)


def _schedule(pairs: list[Any], read: Callable[[Any], T]) -> Schedule[T]:
    steps = tuple(_whole(step) for step, _ in pairs)
    if steps[:1] != (0,) or list(steps) != sorted(set(steps)):
        raise ValueError("a schedule does not go up from step 0")
    return Schedule(steps, tuple(read(value) for _, value in pairs))


def _checked(fields: Mapping[str, Any], types: Mapping[str, Any]) -> dict[str, Any]:
    for name, kind in types.items():
        if not isinstance(fields[name], kind):
            raise TypeError(f"its {name} is of the wrong type")
    return {name: fields[name] for name in types}


def _optional(value: object, read: Callable[[Any], T]) -> T | None:
    return None if value is None else read(value)


def _whole(value: object, least: int = 0) -> int:
    if type(value) is not int or not least <= value < 2**63:
        raise ValueError("a count is out of range")
    return value


def _positive(value: object) -> int:
    return _whole(value, 1)


def _fraction(text: object) -> Fraction:
    if (number := Fraction(*map(int, str(text).split("/")))) < 0:
        raise ValueError("a number is negative")
    return number


def _shares(texts: list[str]) -> Shares:
    if sum(shares := tuple(map(_fraction, texts))) != 1:
        raise ValueError("its weights are not shares of 1")
    return shares


def _caps(texts: list[str | None]) -> Caps:
    return tuple(_optional(text, _fraction) for text in texts)
