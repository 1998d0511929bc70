"""Match a saved state with the stream at hand, or say what differs.

After a remix, the schedules before `remixed_at` are history, which a later resume takes from the
state. From there to the state's step, the stream's own schedules must agree with the state's.
"""

import dataclasses
from fractions import Fraction

from tokenmill.errors import UsageError
from tokenmill.splits import split_of
from tokenmill.stream.source import SourceRecord
from tokenmill.stream.state import StreamState
from tokenmill.stream.timeline import Shares


def resume(saved: StreamState, fresh: StreamState, remix: bool) -> StreamState:
    """The state that has the past of `saved` and goes on from its step as `fresh` asks."""
    step = saved.step
    for option in ("context_size", "seed", "shuffle", "split"):
        then, now = getattr(saved.spec, option), getattr(fresh.spec, option)
        if then != now and not (option == "split" and split_of(then) == split_of(now)):
            raise UsageError(
                f"The state was saved with {option}={then!r}, but this stream has "
                f"{option}={now!r}, which gives other rows. Make it with {option}={then!r}."
            )
    records, slots = _merge_sources(saved.sources, fresh.sources, remix)

    def spread(shares: Shares) -> Shares:
        by_slot = dict(zip(slots, shares, strict=True))
        return tuple(by_slot.get(slot, Fraction(0)) for slot in range(len(records)))

    added = (Fraction(0),) * (len(records) - len(saved.sources))
    past, weights = saved.shares.map(lambda shares: shares + added), fresh.shares.map(spread)
    since = saved.remixed_at
    until = step if step >= since else since + 1  # the state was saved after seeking back
    resized = saved.spec.batch_size.first_difference(fresh.spec.batch_size, since, until)
    reweighed = past.first_difference(weights, since, until)
    if resized is not None and not remix:
        then, now = saved.spec.batch_size.at(resized), fresh.spec.batch_size.at(resized)
        wanted = saved.spec.batch_size.then(step, fresh.spec.batch_size)
        raise UsageError(
            f"The state was saved with batch_size {then} at step {resized:,}, but this stream has "
            f"{now} there. batch_size counts the rows of all ranks together. To change it from "
            f"step {step:,} on, pass batch_size={dict(wanted.items())}, or load with remix=True."
        )
    if reweighed is not None and not remix:
        then, now = (_describe(records, schedule.at(reweighed)) for schedule in (past, weights))
        raise UsageError(
            f"The state was saved with the weights {then} at step {reweighed:,}, but this stream "
            f"has {now} there. To change them from step {step:,} on, give a schedule that keeps "
            "the old ones until then, or load with remix=True."
        )
    if resized is not None or reweighed is not None:
        since = step
    batch_size = saved.spec.batch_size.then(since, fresh.spec.batch_size)
    spec = dataclasses.replace(fresh.spec, batch_size=batch_size)
    return StreamState(spec, records, past.then(since, weights), since, step)


def match_sources(saved: tuple[SourceRecord, ...], fresh: list[tuple[str, str]]) -> dict[int, int]:
    """The place in `saved` of each (name, identity) that it holds, under that name if possible."""
    slots: dict[int, int] = {}
    free = dict(sorted(enumerate(saved), key=lambda item: item[1].dropped))
    for by_name in (True, False):
        for number, (name, identity) in enumerate(fresh):
            if number in slots:
                continue
            for slot, old in free.items():
                if old.identity == identity and (old.name == name or not by_name):
                    slots[number] = slot
                    del free[slot]
                    break
    return slots


def _merge_sources(
    saved: tuple[SourceRecord, ...], fresh: tuple[SourceRecord, ...], remix: bool
) -> tuple[tuple[SourceRecord, ...], list[int]]:
    """The sources of both, the old ones in their old places, and the place of each fresh one."""
    slots = match_sources(saved, [(new.name, new.identity) for new in fresh])
    taken = set(slots.values())
    gone = {old.name: old for at, old in enumerate(saved) if at not in taken and not old.dropped}
    records = [dataclasses.replace(old, dropped=True) for old in saved]
    for number, new in enumerate(fresh):
        if number in slots:
            old = saved[slots[number]]
            check_same_rows(old, new)
            records[slots[number]] = dataclasses.replace(new, first_name=old.first_name)
        elif old_data := gone.get(new.name):
            raise UsageError(
                f"The source {new.name!r} is other data than the state was saved with: then "
                f"{old_data.tokens:,} tokens with identity {old_data.identity}, now "
                f"{new.tokens:,} with {new.identity}. Open the same data, or give this a new "
                "name, as in {'more': path}, and load with remix=True."
            )
        else:
            slots[number] = len(records)
            records.append(new)
    then, now = (sorted(one.name for one in side if not one.dropped) for side in (saved, fresh))
    if not remix and then != now:
        raise UsageError(
            f"The state was saved with the sources {', '.join(then)}, but this stream has "
            f"{', '.join(now)}. To go on with these, load with remix=True."
        )
    for slot, old in enumerate(saved):
        if not remix and not old.dropped and records[slot].name != old.name:
            raise UsageError(
                f"The source that the state calls {old.name!r} is now {records[slot].name!r}. "
                "Swap the names back, or load with remix=True."
            )
    return tuple(records), [slots[number] for number in range(len(fresh))]


def check_same_rows(old: SourceRecord, new: SourceRecord) -> None:
    for field in ("tokens", "packing", "eos_id", "rows", "block_rows", "window_blocks"):
        if getattr(old, field) != getattr(new, field):
            raise UsageError(
                f"The state was saved with {field}={getattr(old, field)!r} for the source "
                f"{new.name!r}, but this stream has {field}={getattr(new, field)!r}, which gives "
                "other rows. Make the stream with the data and options that it had then."
            )


def _describe(records: tuple[SourceRecord, ...], shares: Shares) -> str:
    pairs = zip(records, shares, strict=True)
    return "{" + ", ".join(f"{one.name}: {float(share):.9g}" for one, share in pairs if share) + "}"
