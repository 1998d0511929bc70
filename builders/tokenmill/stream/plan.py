"""`RunPlan`: what a run will read, by phase and source, worked out without reading a token."""

from collections import Counter
from collections.abc import Iterable
from itertools import groupby, pairwise
from typing import TypedDict

from tokenmill.report import printable, table
from tokenmill.stream.row_order import RowOrder
from tokenmill.stream.source import Cut


class PlanEntry(TypedDict):
    """One source in the steps `range(start, stop)`, during which no schedule changes."""

    start: int
    stop: int
    context_size: int
    batch_size: int
    source: str
    tokens: int  # trained on: rows times context
    passes: float  # how far the source has got by `stop`, as `max_passes` counts
    skipped: int  # tokens, by `skip`
    passed_over: int  # tokens, by the change of context at `start`
    new_pass: bool  # whether that change ended a pass early
    drops_out: int | None  # the first step that asks for a row past its `max_passes`
    overlong: int  # conversations in the source that are longer than the context
    lost_tokens: int  # tokens of a masked source that each pass leaves out
    lost_targets: int  # targets among them
    removed: int  # tokens of the source that `restrict` has made padding by `start`
    padded: int  # how many of `tokens` those are expected to be, by their share of the source


class RunPlan(list[PlanEntry]):
    """A list of plain dicts that prints as a table. `steps` is how many it covers."""

    def __init__(self, entries: list[PlanEntry], steps: int, ended_by: str = "") -> None:
        super().__init__(entries)
        self.steps, self._ended_by = steps, ended_by

    @property
    def tokens(self) -> dict[str, int]:
        """The tokens of each source, in all phases together."""
        totals: Counter[str] = Counter()
        for entry in self:
            totals[entry["source"]] += entry["tokens"]
        return dict(sorted(totals.items()))

    @property
    def passes(self) -> dict[str, float]:
        """How far each source has got at the end."""
        return dict(sorted({entry["source"]: entry["passes"] for entry in self}.items()))

    def __repr__(self) -> str:
        lines = [["steps", "source", "context", "batch", "tokens", "passes"]]
        notes = [""]
        for (start, stop), entries in groupby(self, lambda entry: (entry["start"], entry["stop"])):
            for number, entry in enumerate(entries):
                steps = "" if number else f"{start:,} to {stop - 1:,}"
                counts = entry["context_size"], entry["batch_size"], entry["tokens"]
                cells = [f"{count:,}" for count in counts]
                lines.append([steps, printable(entry["source"]), *cells, f"{entry['passes']:.2f}"])
                notes.append(_note(entry))
        passes = self.passes
        for number, (name, tokens) in enumerate(self.tokens.items()):
            cells = [f"{tokens:,}", f"{passes[name]:.2f}"]
            lines.append(["" if number else "all", printable(name), "", "", *cells])
            notes.append("")
        width = max(map(len, text := table(lines, left=2).split("\n")))
        text = [f"{line:{width}}  {note}".rstrip() for line, note in zip(text, notes, strict=False)]
        end = f" Then {self._ended_by} ends the stream." if self._ended_by else ""
        return "\n".join(
            [*text, f"{self.steps:,} steps, {sum(self.tokens.values()):,} tokens.{end}"]
        )


def make_plan(order: RowOrder, steps: int, cuts: Iterable[int] = ()) -> RunPlan:
    """Plan the first `steps` steps. Entries end where a schedule changes, and at each of `cuts`."""
    timeline = order.timeline
    steps = min(steps, timeline.stop)
    edges = sorted({min(step, steps) for step in (*timeline.changes, *cuts, steps)})
    entries = [one for pair in pairwise(edges) for one in _entries(order, *pair)]
    return RunPlan(entries, steps, timeline.ended_by if steps == timeline.stop else "")


def _entries(order: RowOrder, start: int, stop: int) -> list[PlanEntry]:
    state, timeline = order.state, order.timeline
    phase, first, last = timeline.phase(start), *map(timeline.drawn_before, (start, stop))

    def counts(row: int, rows: int) -> Counter[int]:
        return Counter(phase.counts(row + rows)) - Counter(phase.counts(row))

    drawn, skipped = counts(first, last - first), Counter[int]()
    for step in state.skips:
        if start <= step < stop:
            skipped += counts(timeline.drawn_before(step), timeline.skipped_at(step))
    drop_outs = {slot: row for row, slot in phase.drop_outs() if first <= row < last}
    if start and start == phase.step:
        for _, slot in timeline.phase(start - 1).drop_outs():
            if slot in phase.spent:  # it is still out
                del drop_outs[slot]
    before, cursors, entries = timeline.cursors(start), phase.cursors_at(last), []
    for slot, record in sorted(enumerate(state.sources), key=lambda pair: pair[1].name):
        begun = phase.cursors[slot] if start == phase.step else before[slot]
        if drawn[slot] or slot in drop_outs or begun.passed_over or begun.abandoned:
            cut = record.cuts.get(record.shuffled_at(phase.context), Cut(0, None, None))
            removed, trained = order.removed_tokens(slot, start), drawn[slot] - skipped[slot]
            entries.append(
                PlanEntry(
                    start=start,
                    stop=stop,
                    context_size=phase.context.size,
                    batch_size=state.spec.batch_size.at(start),
                    source=record.name,
                    tokens=trained * phase.context.size,
                    passes=cursors[slot].progress,
                    skipped=skipped[slot] * phase.context.size,
                    passed_over=begun.passed_over,
                    new_pass=bool(begun.abandoned),
                    drops_out=timeline.step_of(drop_outs[slot]) if slot in drop_outs else None,
                    overlong=cut.overlong,
                    lost_tokens=cut.lost_tokens,
                    lost_targets=cut.lost_targets,
                    removed=removed,
                    padded=removed * trained // max(record.rows(phase.context), 1),
                )
            )
    return entries


def _note(entry: PlanEntry) -> str:
    notes = []
    if entry["new_pass"]:
        notes.append("begins a new pass")
    if entry["passed_over"]:
        notes.append(f"leaves {entry['passed_over']:,} tokens unread")
    if entry["skipped"]:
        notes.append(f"skips {entry['skipped']:,} tokens")
    if entry["removed"]:
        notes.append(f"lacks {entry['removed']:,} tokens, which pads about {entry['padded']:,}")
    if entry["overlong"]:
        notes.append(f"{entry['overlong']:,} conversations are overlong")
    if entry["lost_tokens"]:
        notes.append(
            f"a pass loses {entry['lost_tokens']:,} tokens and {entry['lost_targets']:,} targets"
        )
    if entry["drops_out"] is not None:
        notes.append(f"drops out at step {entry['drops_out']:,}")
    return ", ".join(notes)
