"""The page of one training step: the run's mix, and a strip for each row."""

from itertools import groupby
from statistics import median
from typing import Any

import numpy as np

from tokenmill.pages.writing import write_page
from tokenmill.search.step import Row, by_source, most_repetitive_first
from tokenmill.stream.plan import make_plan
from tokenmill.stream.saved_run import SavedRun

_STRETCHES = 100  # of steps, in the chart of the mix
_FEWEST_ROWS = 200  # in a stretch; the shares of fewer would jump about


def write_step_page(location: str, run: SavedRun, step: int, rows: list[Row]) -> None:
    state = run.order.state
    steps = min(max(state.step, step + 1), run.order.timeline.stop)
    names = sorted({record.name for record in state.sources})
    write_page(
        location,
        "step.html",
        step=step,
        steps=steps,
        context=state.spec.context_size.at(step),
        numbers={name: number for number, name in enumerate(names)},
        mix=_mix(run, steps),
        totals=by_source(rows),
        usual=median([row.repetition for row in rows] or [0]),
        rows=[(row, *_strip(row)) for row in most_repetitive_first(rows)],
    )


def _mix(run: SavedRun, steps: int) -> list[dict[str, Any]]:
    """A box for each source in each stretch of steps. Its height is its share of the tokens."""
    state, boxes = run.order.state, []
    length = max(steps // _STRETCHES, _FEWEST_ROWS // min(state.spec.batch_size.values), 1)
    plan = make_plan(run.order, steps, range(0, steps - length // 2, length))
    for _, stretch in groupby(plan, lambda entry: entry["start"]):
        entries, top = list(stretch), 0.0
        whole = sum(entry["tokens"] for entry in entries)
        for entry in entries:
            boxes.append({**entry, "top": top, "share": entry["tokens"] / whole})
            top += entry["tokens"] / whole
    return boxes


def _strip(row: Row) -> tuple[str, str]:
    """Two SVG paths, a unit to a token: where documents meet, and what has no target."""
    edges = "".join(f"M{at} 0v1" for at in row.edges)
    changes = np.flatnonzero(np.diff(row.is_target, prepend=True, append=True)).tolist()
    runs = zip(changes[::2], changes[1::2], strict=True)
    return edges, "".join(f"M{start} 0H{stop}v1H{start}z" for start, stop in runs)
