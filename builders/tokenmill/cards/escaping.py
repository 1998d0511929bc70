"""Put other people's text into Markdown and shell commands so that it stays text, on one line."""

import re
from collections.abc import Iterable, Sequence

from tokenmill.report import printable, shell_quoted

_BREAKS = re.compile("[\n\t\u2028\u2029]")
_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
_MARKUP = re.compile(r"[\\`*_\[\]<>&|~$]|^[-+#=]")


def _one_line(text: str) -> str:
    return _BREAKS.sub(lambda match: match[0].encode("unicode_escape").decode(), printable(text))


def code(text: object) -> str:
    """Format text as inline code that is safe in a paragraph, a list or a table cell."""
    line = _one_line(str(text))
    if line.strip() and "`" not in line and "|" not in line:
        return f"`{line}`"
    return "<code>" + _PUNCTUATION.sub(_entity, line) + "</code>"


def prose(text: str) -> str:
    """Format text as paragraphs in which nothing is a link, an image, a heading or HTML."""
    lines = (printable(" ".join(part.split())) for part in re.split(r"\n\s*\n", text))
    return "\n\n".join(_MARKUP.sub(_entity, line) for line in lines if line)


def _entity(match: re.Match[str]) -> str:
    return f"&#{ord(match[0])};"


def shell_word(word: str) -> str:
    if _one_line(word) == word:
        return shell_quoted(word)
    data = word.encode(errors="surrogateescape")
    return "$'" + "".join(chr(b) if bytes([b]).isalnum() else f"\\x{b:02x}" for b in data) + "'"


def fenced(language: str, lines: Iterable[str]) -> str:
    text = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], numbers_from: int) -> str:
    """Lay out cells that are Markdown already, aligned right from column `numbers_from` on."""
    rule = ["--:" if column >= numbers_from else "---" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
