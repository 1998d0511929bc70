"""Notice that a plain text file is really many documents, before it is stored as one.

JSON and end-of-text tokens are markup: a model that is trained on them as text learns to write
them. Such a file is refused until a flag says how to read it. Source code and markup languages
hold these things as content, so files that are named as those are left alone.
"""

import re

from tokenmill.documents import kinds
from tokenmill.documents.options import INLINE, WHOLE_FILE
from tokenmill.documents.reading import Reading, Refusal

_OR_WHOLE = f"To keep each such file as one document, pass --separator {WHOLE_FILE}"

_OBJECT = rb'\{ ?"[^"\r\n]*" ?:'
_JSON_LINE = re.compile(rb"\s*" + _OBJECT + rb"[^\r\n]*(?:\}[ \t]*(?:[\r\n]|\Z)|\Z)")
_JSON_ARRAY = re.compile(rb'\s*\[\s*\{\s*"[^"\r\n]*" ?:')
_SECOND_OBJECT = re.compile(rb"\s*" + _OBJECT)
_TEXT_KEY = re.compile(rb'"text" ?:', re.IGNORECASE)
# `</s>` is also an HTML tag, so it and its kin count only on a line of their own.
_END_TOKEN = re.compile(
    "<(?:[|](?:endoftext|end_of_text|eot|eos|eod)[|]|\uff5cend▁of▁sentence\uff5c"
    "|(/s|eos|eod|eot|endoftext))>".encode(),
    re.IGNORECASE,
)
_REST_OF_LINE = re.compile(rb"[ \t]*(?:\n|\Z)")
_TOKEN_SHAPE = re.compile(r"<\S+>")


def begins_with_json_line(head: bytes) -> bool:
    return bool(_JSON_LINE.match(head))


def looks_like_json(head: bytes) -> bool:
    """Tell whether a file begins with a line that is a JSON object, or with an array of objects."""
    return begins_with_json_line(head) or bool(_JSON_ARRAY.match(head))


def refuse_json(reading: Reading, head: bytes) -> None:
    """Refuse a text file that holds several JSON lines, or JSON with a field called `text`."""
    if not looks_like_json(head) or kinds.is_source(reading.file.name):
        return
    line = _JSON_LINE.match(head)
    if _TEXT_KEY.search(head) or (line and _SECOND_OBJECT.match(head, line.end())):
        raise Refusal(
            "it is named as plain text, but holds JSON",
            f"To read its rows, name their text field, as in --text-field text. {_OR_WHOLE}",
        )


def refuse_end_tokens(reading: Reading, text: bytes) -> None:
    """Refuse a text file in which an end-of-text token seems to stand between documents.

    It does if it is alone on a line, ends a line, or comes twice. Prose may mention one.
    """
    if b"<" not in text or kinds.is_source(reading.file.name):
        return
    inline: list[re.Match[bytes]] = []
    for found in _END_TOKEN.finditer(text):
        ends_line = _REST_OF_LINE.match(text, found.end())
        if ends_line and not text[text.rfind(b"\n", 0, found.start()) + 1 : found.start()].strip():
            raise _holds_token(text, found, "")
        if not found[1]:
            inline.append(found)
            if ends_line or len(inline) > 1:
                is_alone = re.search(rb"\n[ \t]*%s[ \t]*\n" % re.escape(found[0]), text)
                raise _holds_token(text, inline[0], "" if is_alone else INLINE)


def _holds_token(text: bytes, found: re.Match[bytes], prefix: str) -> Refusal:
    token, line = found[0].decode(), text.count(b"\n", 0, found.start()) + 1
    return Refusal(
        f"it holds {token}, which would be stored as text inside one document",
        f"To split the file there, pass --separator '{prefix}{token}'. {_OR_WHOLE}",
        f"line {line}",
    )


def separator_only_inline(separator: str) -> Refusal:
    return Refusal(
        f"it holds {separator!r} only inside lines, and --separator looks for a line of its own",
        f"To split wherever it stands, pass --separator '{INLINE}{separator}'. {_OR_WHOLE}",
    )


def is_token(separator: str) -> bool:
    """Tell whether a separator looks like a special token, which text hardly ever holds."""
    return bool(_TOKEN_SHAPE.fullmatch(separator))
