"""Which split a name means: the name of a split, of a token file, or of a file of documents.

Every function here looks at names alone, and gives each name one split at most.
"""

import re
from collections.abc import Sequence

TRAIN, VALIDATION, TEST = "train", "validation", "test"

WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("heldout", "validation", "val", "valid", "holdout", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), TEST),
}
# A saved stream state counts on these, so they cannot follow `datasets` as `WORDS` does.
TOKEN_FILE_WORDS = {
    word: split for word, split in WORDS.items() if word not in ("testing", "evaluation")
} | {"eval": VALIDATION}

_EVERYDAY = ("dev", "test", "testing", "eval", "evaluation")  # these may be mere topics
_LETTERS = re.compile("[a-z]+")


def split_of(name: str) -> str:
    """The usual name of a split: `validation` for `val`. Any other name stays as it is."""
    return WORDS.get(name.lower(), name)


def token_file_splits(names: Sequence[str]) -> list[str | None]:
    """The split of each file of ids in one folder or glob; None where its name says nothing.

    A folder named for a split decides, or else the last such word in the path. `dev`, `eval` and
    `test` count only beside files that say `train`.
    """
    words = [_token_file_word(name.lower()) for name in names]
    if not any(word and WORDS[word] == TRAIN for word in words):
        words = [None if word in _EVERYDAY else word for word in words]
    return [TOKEN_FILE_WORDS[word] if word else None for word in words]


def _token_file_word(name: str) -> str | None:
    folders = [folder for folder in name.split("/")[:-1] if folder in TOKEN_FILE_WORDS]
    found = folders[:1] or [word for word in _LETTERS.findall(name) if word in TOKEN_FILE_WORDS]
    return found[-1] if found else None
