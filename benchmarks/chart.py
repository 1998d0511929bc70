"""Draw the README's chart from the first table of docs/benchmarks.md: `python -m benchmarks.chart`.

The page is the one place where figures stand, so the chart has none of its own.
"""

import html
import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
TITLE = "Text to GPT-2 tokens on two cores, MB/s"
FIRST_PEER = "tokenizers 1."  # a row whose name holds this is drawn straight after tokenmill's
WIDTH, LABELS, LONGEST, TOP, ROW = 640, 230, 350, 44, 28


def rates(page: str) -> dict[str, float]:
    """The first table's MB/s column, by its first column. A row with no figure gets 0."""
    lines = re.findall(r"(?:^\|.*\n)+", page, re.MULTILINE)[0].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    cells = {row[0].replace("`", ""): row[header.index("MB/s")] for row in rows}
    return {name: float(cell) if cell[:1].isdigit() else 0 for name, cell in cells.items()}


def draw(page: str) -> str:
    found = rates(page)
    height = TOP + ROW * len(found) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="14" fill="#1f2328">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        f'<text x="16" y="26" font-weight="bold">{TITLE}</text>',
    ]
    names = sorted(
        found, key=lambda n: (not n.startswith("tokenmill"), FIRST_PEER not in n, -found[n])
    )
    for place, name in enumerate(names):
        top, length = TOP + ROW * place, round(LONGEST * found[name] / (max(found.values()) or 1))
        colour = "#0969da" if name.startswith("tokenmill") else "#afb8c1"
        rate = f"{found[name]:g}" if found[name] else "not measured"
        parts += [
            f'<text x="{LABELS - 8}" y="{top + 15}" text-anchor="end">{html.escape(name)}</text>',
            f'<rect x="{LABELS}" y="{top}" width="{length}" height="20" fill="{colour}"/>',
            f'<text x="{LABELS + length + 6}" y="{top + 15}">{rate}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(draw((DOCS / "benchmarks.md").read_text("utf-8")), "utf-8")
