"""Tell the user which columns `annotate` added, and which flaws it found."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from tokenmill.curate.choice import Selection
from tokenmill.report import printable, table


def summarised(
    view: Selection,
    added: Sequence[pa.Field],
    replaced: Sequence[str],
    flaws: Counter[str | None] | None,
) -> Selection:
    """Give `view` its summary and report. `flaws` counts the training documents by their flaw."""
    columns = ", ".join(field.name for field in added)
    lines = [f"Wrote the view {view.path}. Every split has the new columns: {columns}."]
    if replaced:
        lines.append(f"These take the place of the data's own: {', '.join(replaced)}.")
    report: dict[str, object] = {"columns": {field.name: str(field.type) for field in added}}
    if flaws is not None:
        ranked = sorted(flaws.items(), key=lambda pair: (bool(pair[0]), -pair[1], pair[0]))
        rows = [[f or "(none)", f"{n:,}", f"{n / flaws.total():.1%}"] for f, n in ranked]
        lines.append(table([["flaw", "training documents", "share"], *rows]))
        report["flaws"] = {flaw: count for flaw, count in ranked if flaw}
    return replace(view, summary=printable("\n".join(lines)), report=report)
