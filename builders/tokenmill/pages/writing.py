"""Fill a page's template, and write it as one file.

A page has no script, and its policy forbids every request. The templates escape every value, so
text from a corpus stays text.
"""

import os
import re
from typing import Any

from tokenmill import storage
from tokenmill.errors import UsageError
from tokenmill.report import as_one_line, printable

_LONGEST_VALUE = 300  # characters of a column's value that are shown
_LINK = re.compile(r"https?://[^\s\x00-\x1f]{1,2000}", re.IGNORECASE)


def page_file(given: str | os.PathLike[str]) -> str:
    """Return where to write a page. Refuse a place that holds anything other than a page."""
    location = storage.pin(given)
    is_page = location.lower().endswith((".html", ".htm"))
    if os.path.isdir(location) or (not is_page and storage.stat(location)):
        raise UsageError(f"{given} exists and is not a page. Give --html a name like page.html.")
    return location


def _counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def _shortened(value: Any, most: int = _LONGEST_VALUE) -> str:
    text = value if isinstance(value, str) else as_one_line(value)
    return text if len(text) <= most else f"{text[:most]}… [{len(text) - most:,} more characters]"


def write_page(location: str, template: str, **values: Any) -> None:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "count": "{:,}".format,
        "percent": "{:.1%}".format,
        "colour": "c{}".format,
        "counted": _counted,
        "shortened": _shortened,
    }
    environment.tests["link"] = lambda value: (
        isinstance(value, str) and bool(_LINK.fullmatch(value))
    )
    with storage.atomic_write(location) as file:
        for piece in environment.get_template(template).generate(values):
            file.write(printable(piece).encode())
