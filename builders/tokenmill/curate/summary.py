"""Tell the user what a new view keeps and removes."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from tokenmill.curate.choice import Selection
from tokenmill.curate.tally import PASSAGE, Tally, totals
from tokenmill.formats.view import REMOVED, View
from tokenmill.order.weights import shares_of
from tokenmill.report import log, printable, table

_SOURCES_SHOWN = 40
_MOST_NAMED = 5  # sources that a view loses whole


def summarise(folder: str, view: View, tallies: Sequence[Tally]) -> Selection:
    """Describe a new view. The first of `tallies` is that of the training split."""
    train, *others = tallies
    candidates, choice = train.candidates, train.choice
    documents, tokens = totals(train.documents, 0), totals(train.tokens, 0)
    rows: list[list[Any]] = [
        [n, (had.num_documents or 0) - documents[n], len(had) - tokens[n], documents[n], tokens[n]]
        for n, had in candidates.sources.items()
    ]
    kept = [sum(column) for column in list(zip(*rows, strict=True))[1:]]
    if len(rows) > 1:
        rows.append(["(all)", *kept])
    titles = ["source", "documents kept", "tokens kept", "documents removed", "tokens removed"]
    share = f"{kept[1] / (len(candidates.tokens) or 1):.1%}"
    if kept[1] and kept[3]:  # so that it does not seem to keep everything, or nothing
        share = {"100.0%": "over 99.9%", "0.0%": "under 0.1%"}.get(share, share)
    lines = [
        f"Wrote the view {folder}. It keeps {share} of the training tokens.",
        _table(titles, rows),
    ]
    if choice.regrouped or choice.sequence:
        lines += ["Its sources:", _sources(view)]
    reasons = totals(train.documents, 1)
    if why := ", ".join(f"{count:,} ({reason})" for reason, count in reasons.items()):
        lines.append(f"Documents removed: {why}. {REMOVED} lists them.")
    if train.cuts:
        cut = totals(train.tokens, 1)[PASSAGE]
        lines.append(f"Passages cut: {train.cuts:,}, of {cut:,} tokens. {REMOVED} lists them.")
    for other in others:
        split, gone = other.candidates.split, other.documents.total()
        if gone:
            lines.append(f"From {split}, {gone:,} of {len(other.candidates):,} documents go too.")
        if not view.splits[split]:
            is_select = view.commands[-1][1] == "select"
            log.warning(
                "No document of the split %s stays, so the view has no such split.%s",
                split,
                " --keep-validation leaves it as it was." if is_select else "",
            )
    if not choice.regrouped:
        emptied = sorted(candidates.sources.keys() - view.sources.keys())
        for name in emptied[:_MOST_NAMED]:
            log.warning("No document of the source %s stays, so the view has no such source.", name)
        if more := len(emptied[_MOST_NAMED:]):
            log.warning("No document stays of %s more sources either.", f"{more:,}")
    return Selection(
        folder,
        {name: source.documents for name, source in view.sources.items()},
        {name: source.tokens for name, source in view.sources.items()},
        {name: documents[name] for name in candidates.sources},
        {name: tokens[name] for name in candidates.sources},
        printable("\n".join(lines)),
    )


def _sources(view: View) -> str:
    sizes = {name: source.tokens for name, source in view.sources.items()}
    shares = shares_of({name: Fraction((view.weights or sizes).get(name, 0)) for name in sizes})
    rows = [[n, s.documents, s.tokens, f"{float(shares[n]):.1%}"] for n, s in view.sources.items()]
    return _table(["source", "documents", "tokens", "share of the mix"], rows)


def _table(titles: list[str], rows: list[list[Any]]) -> str:
    cells = [[cell if isinstance(cell, str) else f"{cell:,}" for cell in row] for row in rows]
    if len(cells) > _SOURCES_SHOWN:
        cells[_SOURCES_SHOWN - 1 : -1] = [["...", *[""] * (len(titles) - 1)]]
    return table([titles, *cells])
