"""The page of one training step: the run's mix, and a strip for each row."""

from itertools import groupby
from statistics import median
from typing import Any

import numpy as np

from tokenmill.pages.writing import write_page
from tokenmill.search.step import Row, by_source, most_repetitive_first
from tokenmill.stream.plan import RunPlan, make_plan
from tokenmill.stream.saved_run import SavedRun

_STRETCHES = 100  # of steps, in the chart of the mix
_MOST_BOXES = 4000  # in that chart, so a run of many sources has fewer stretches
_NAME_WIDTHS = range(8, 44)  # characters, in the column of sources; a longer name wraps
_FEWEST_ROWS = 200  # in a stretch; the shares of fewer would jump about


def write_step_page(
    location: str, run: SavedRun, step: int, rows: list[Row], chosen: list[Row], filter_note: str
) -> None:
    """Write the totals of all `rows`, and draw the `chosen` ones."""
    state = run.order.state
    steps = min(max(state.step, step + 1), run.order.timeline.stop)
    names = sorted({record.name for record in state.sources})
    plan = _plan_in_stretches(run, steps)
    write_page(
        location,
        "step.html",
        step=step,
        steps=steps,
        context=state.spec.context_size.at(step),
        numbers={name: number for number, name in enumerate(names)},
        name_width=min(max(_NAME_WIDTHS[0], *map(len, names)), _NAME_WIDTHS[-1]),
        mix=_boxes(plan),
        run_tokens=plan.tokens,
        batch_size=len(rows),
        filter_note=filter_note,
        totals=by_source(rows),
        usual=median([row.repetition for row in rows] or [0]),
        rows=[(row, *_strip(row)) for row in most_repetitive_first(chosen)],
    )


def _plan_in_stretches(run: SavedRun, steps: int) -> RunPlan:
    state = run.order.state
    stretches = min(max(_MOST_BOXES // len(state.sources), 1), _STRETCHES)
    length = max(steps // stretches, _FEWEST_ROWS // min(state.spec.batch_size.values), 1)
    return make_plan(run.order, steps, range(0, steps - length // 2, length))


def _boxes(plan: RunPlan) -> list[dict[str, Any]]:
    """Make a box for each source in each stretch of steps, as high as its share of the tokens."""
    boxes = []
    for _, stretch in groupby(plan, lambda entry: entry["start"]):
        entries, top = list(stretch), 0.0
        whole = sum(entry["tokens"] for entry in entries) or 1
        for entry in entries:
            boxes.append({**entry, "top": top, "share": entry["tokens"] / whole})
            top += entry["tokens"] / whole
    return boxes


def _strip(row: Row) -> tuple[str, str]:
    """Draw two SVG paths, measured in tokens: where documents meet, and what has no target."""
    edges = "".join(f"M{at} 0v1" for at in row.edges)
    changes = np.flatnonzero(np.diff(row.is_target, prepend=True, append=True)).tolist()
    runs = zip(changes[::2], changes[1::2], strict=True)
    return edges, "".join(f"M{start} 0H{stop}v1H{start}z" for start, stop in runs)
