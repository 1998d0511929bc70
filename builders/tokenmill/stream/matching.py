"""Match a saved state's sources with those of the stream at hand, by their content."""

import dataclasses
from collections.abc import Mapping, Sequence

from tokenmill.errors import UsageError
from tokenmill.stream.restrict import Restriction
from tokenmill.stream.source import SourceRecord, check_same_rows
from tokenmill.stream.state import StreamState


def match_sources(saved: Sequence[SourceRecord], fresh: Sequence[SourceRecord]) -> dict[int, int]:
    """Map the number of each `fresh` source to the slot of the `saved` one with the same content.

    Where several have that content, the one with the same name is preferred.
    """
    slots: dict[int, int] = {}
    free = dict(sorted(enumerate(saved), key=lambda item: item[1].dropped))
    identities = [old.identities for old in saved]
    for by_name in (True, False):
        for number, new in enumerate(fresh):
            if number in slots:
                continue
            wanted = new.identities
            for slot, old in free.items():
                if (old.name == new.name or not by_name) and identities[slot] & wanted:
                    slots[number] = slot
                    del free[slot]
                    break
    return slots


def count_missing(saved: StreamState, fresh: Sequence[SourceRecord]) -> int:
    """Count the sources that a saved run was reading, and that are not among `fresh`."""
    in_use = [one for one in saved.sources if not one.dropped]
    return len(in_use) - len(match_sources(in_use, fresh))


def merge_sources(
    saved: StreamState, fresh: Sequence[SourceRecord], remix: bool, views: Mapping[str, str]
) -> tuple[tuple[SourceRecord, ...], list[int]]:
    """Return the sources of both, with the old ones in their slots, and each fresh one's slot.

    `views` has the location of each fresh source that is a view, by name.
    """
    slots = match_sources(saved.sources, fresh)
    taken = set(slots.values())
    gone = {
        old.name: old for at, old in enumerate(saved.sources) if at not in taken and not old.dropped
    }
    unknown = [new.name for number, new in enumerate(fresh) if number not in slots]
    view = next((views[name] for name in unknown if name in views), None)
    advice = _how_to_restrict(view, saved.step) if gone and view else ""
    records = [dataclasses.replace(old, dropped=True) for old in saved.sources]
    for number, new in enumerate(fresh):
        if number in slots:
            records[slots[number]] = _continued(
                saved.sources[slots[number]], new, saved.step, remix
            )
        elif old_data := gone.get(new.name):
            raise UsageError(
                f"The source {new.name!r} is other data than the state was saved with: then "
                f"{old_data.tokens:,} tokens with identity {old_data.identity}, now "
                f"{new.tokens:,} with {new.identity}. Open the same data. Or give this a new "
                "name, as in {'more': path}, and load with remix=True, which reads it from its "
                f"start. (A list of datasets joins the sources that share a name.){advice}"
            )
        else:
            slots[number] = len(records)
            records.append(new)
    then, now = ([one.name for one in side if not one.dropped] for side in (saved.sources, fresh))
    if not remix and sorted(then) != sorted(now):
        raise UsageError(
            f"The state was saved with the sources {', '.join(sorted(then))}, but this stream has "
            f"{', '.join(sorted(now))}. To go on with these, load with remix=True.{advice}"
        )
    for slot, old in enumerate(saved.sources):
        if not remix and not old.dropped and records[slot].name != old.name:
            raise UsageError(
                f"The source that the state calls {old.name!r} is now {records[slot].name!r}. "
                "Swap the names back, or load with remix=True."
            )
    return tuple(records), [slots[number] for number in range(len(fresh))]


def _how_to_restrict(view: str, step: int) -> str:
    return (
        "\nTo take documents out and keep the run's place, keep its data and options, and add:\n"
        f"    stream = TokenStream(..., restrict={{{step}: {view!r}}})\n"
        "    stream.load_state_dict(state)"
    )


def _continued(old: SourceRecord, new: SourceRecord, step: int, remix: bool) -> SourceRecord:
    """Make the record of a source that goes on from `old` at `step`, as `new` describes it."""
    check_same_rows(old, new)
    return dataclasses.replace(
        new,
        first_name=old.first_name,
        aliases=tuple(sorted((old.identities | new.identities) - {new.identity})),
        divisible=old.divisible if new.divisible is None else new.divisible,
        cuts={**old.cuts, **new.cuts},
        restrictions=_merged_restrictions(old, new, step, remix),
    )


def _merged_restrictions(
    old: SourceRecord, new: SourceRecord, step: int, remix: bool
) -> tuple[Restriction, ...]:
    """Keep every saved restriction, so that removed text never comes back, and add the new ones.

    The steps before `step` are past, so a new restriction cannot apply to them.
    """
    given, merged = {one.checksum: one for one in new.restrictions}, []
    for saved in old.restrictions:
        asked = given.pop(saved.checksum, None)
        if asked is None or asked.step > max(saved.step, step):
            raise UsageError(
                f"The state was saved with {saved.tokens:,} tokens of the source {new.name!r} "
                f"removed from step {saved.step:,} on, and without that restriction they could "
                f"come back. Pass restrict={{{saved.step}: VIEW}} with the same view as then. A "
                "further view goes beside it, under a step of its own."
            )
        merged.append(saved._replace(step=min(saved.step, max(asked.step, step))))
    for asked in given.values():
        if asked.step < step and not remix:
            raise UsageError(
                f"This stream removes {asked.tokens:,} tokens of the source {new.name!r} from step "
                f"{asked.step:,} on, but the state reached step {step:,} with them. Pass "
                f"restrict={{{step}: VIEW}}, or load a state from step {asked.step:,} or before."
            )
        merged.append(asked._replace(step=max(asked.step, step)))
    return tuple(sorted(merged))
