"""How to read, and what a reading came across."""

import codecs
from dataclasses import dataclass, field, fields
from typing import Any, Self

from tokenmill.errors import UsageError

WHOLE_FILE = "none"  # as a separator: each text file is one document, whatever it holds
INLINE = "inline:"  # before a separator: split wherever it stands, not only at lines of its own


@dataclass(frozen=True)
class ReadOptions:
    text_field: str | None = None  # None means "text"; `a.b` is nested
    separator: str | None = None  # the line between the documents of a text file
    encoding: str | None = None  # None means UTF-8; a byte order mark overrides it
    on_error: str = "fail"
    explode: str | None = None  # a list in each row, whose elements are the documents
    quoting: str | None = None  # of CSV and TSV: "csv" or "none"; None means what the file shows
    messages: str | None = None  # the field that holds a conversation, in place of text
    prompt: tuple[str, ...] | None = None  # with these fields, `messages` names their completion

    @classmethod
    def from_flags(cls, prompt: Any = None, completion: Any = None, **flags: Any) -> Self:
        """Take the options as a command or a recipe names them, with `completion` on its own."""
        if not prompt and completion is None:
            return cls(**flags)
        if not (prompt and completion):
            raise UsageError("--prompt and --completion go together. Give each its field.")
        if flags.pop("messages", None) or flags.get("text_field"):
            raise UsageError(
                "--completion takes the place of --messages and --text-field. Pass one."
            )
        names = tuple(prompt) if isinstance(prompt, list | tuple) else (prompt,)
        if not all(isinstance(name, str) and name and name != completion for name in names):
            raise UsageError(
                f"--prompt is {prompt!r}; it must name fields other than --completion's."
            )
        return cls(**flags, messages=completion, prompt=names)

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if option.name != "prompt" and not isinstance(value, str | None):
                raise UsageError(f"{option.name} is {value!r}; it must be a string.")
        if self.on_error not in ("fail", "skip"):
            raise UsageError(f"--on-error is {self.on_error!r}; it must be 'fail' or 'skip'.")
        if self.messages is not None and (self.text_field is not None or not self.messages):
            raise UsageError("--messages names a field in place of --text-field. Pass one of them.")
        if self.quoting not in (None, "csv", "none"):
            raise UsageError(f"--quoting is {self.quoting!r}; it must be 'csv' or 'none'.")
        if self.separator == "\\n":  # as a shell passes it
            object.__setattr__(self, "separator", "\n")
        if self.separator and (
            {"\r", "\n"} & set(self.separator.strip())
            or any("\ud800" <= character <= "\udfff" for character in self.separator)
        ):
            raise UsageError(
                f"--separator is {self.separator!r}; it must be one line of text. "
                r"Use '' for blank lines, or '\n' for a document on each line."
            )
        if self.separator is not None and self.separator.strip() == INLINE:
            raise UsageError(f"--separator names no text after {INLINE!r}. Write {INLINE}TEXT.")
        if self.encoding is not None:
            object.__setattr__(self, "encoding", _codec(self.encoding))

    @property
    def line_separator(self) -> str | None:
        """The separator, if it is one that stands on a line of its own."""
        if self.separator is None or self.separator == WHOLE_FILE:
            return None
        return None if self.separator.startswith(INLINE) else self.separator


def _codec(encoding: str) -> str:
    try:
        b"\xff".decode(encoding, "ignore")  # refuses base64 and the like, which `lookup` knows
        name = codecs.lookup(encoding).name
    except (LookupError, ValueError):
        raise UsageError(
            f"--encoding is {encoding!r}, which is not a text encoding that Python knows. "
            "Common ones are utf-8, cp1252, latin-1, shift_jis and gb18030."
        ) from None
    return {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}.get(name, name)


@dataclass
class ReadReport:
    empty: int = 0  # documents dropped for holding no text
    null: int = 0  # rows dropped because their text is null or missing
    filtered: int = 0  # rows that the filters of every selection turned away
    surrogates: int = 0  # lone surrogates replaced by U+FFFD
    padding: int = 0  # ids dropped because their `attention_mask` is 0
    losses: list[str] = field(default_factory=list)  # what on_error="skip" left out
    notes: list[str] = field(default_factory=list)
    position: int = 0  # bytes of input behind the documents so far
    fetched: int = 0  # those of them that had to be read: in Parquet, the needed columns
