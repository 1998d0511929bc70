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
_BETWEEN_WORDS = re.compile("[-._ 0-9]+")  # as in `datasets`
_AFTER_A_SPLIT = (
    "of",
    "part",
    "shard",
    "set",
    "split",
    "data",
    "json",
    "jsonl",
    "csv",
    "tsv",
    "txt",
)
_SHARDED = re.compile(r"data/([^/]+?)-[0-9]{5}-of-[0-9]{5}[^/]*\.[^/]*")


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


def is_held_out(name: str) -> bool:
    """Whether a split's name has a word for held-out data in it, as `test_matched` has."""
    return bool(_splits_in([name]) - {TRAIN})


def sharded_splits(names: Sequence[str]) -> list[str | None]:
    """The split of each `data/SPLIT-00000-of-00001.*`, as `push_to_hub` names its files."""
    return [match[1] if (match := _SHARDED.fullmatch(name)) else None for name in names]


def document_file_splits(names: Sequence[str], *, repo: bool) -> list[str | None]:
    """The split of each file of documents below one folder; None for a file that is in none.

    Folders decide before file names do. In a `repo` with files named for training, the others are
    not trained on, as in `datasets`. Anywhere else only held-out files leave training.
    """
    paths = [name.split("/") for name in names]
    folders = [path[:-1] for path in paths]
    stems = [[path[-1].rpartition(".")[0] or path[-1]] for path in paths]
    by_folder, by_stem = _one_each(folders), _one_each(stems)
    if len(set(by_folder)) == 1 and TRAIN in by_stem and {VALIDATION, TEST} & set(by_stem):
        by_folder = [None] * len(names)  # training_data/train.jsonl and training_data/test.jsonl
    named = [folder or stem for folder, stem in zip(by_folder, by_stem, strict=True)]
    if TRAIN not in named:
        return [
            split if split and any(map(_surely_held_out, folder + stem)) else TRAIN
            for split, folder, stem in zip(named, folders, stems, strict=True)
        ]
    if not repo:
        return [split or TRAIN for split in named]
    # `datasets` stops at the folders. File names still supply a split that no folder has.
    in_folders = set(by_folder)
    return [
        folder or (None if stem in in_folders else stem)
        for folder, stem in zip(by_folder, by_stem, strict=True)
    ]


def _words(name: str) -> list[str]:
    return [word for word in _BETWEEN_WORDS.split(name.lower()) if word]


def _splits_in(names: Sequence[str]) -> set[str]:
    return {WORDS[word] for name in names for word in _words(name) if word in WORDS}


def _one_each(files: Sequence[Sequence[str]]) -> list[str | None]:
    """The one split that each file's names mean.

    A name that is just a split's outranks one that only has the word, and a word that every file
    has yields to one that tells them apart. If several are still left, the file is held out.
    """
    found = [
        _splits_in([name for name in names if name.lower() in WORDS] or names) for names in files
    ]
    shared = set.intersection(*found) if found else set()
    return [
        next((split for split in (TEST, VALIDATION, TRAIN) if split in (own - shared or own)), None)
        for own in found
    ]


def _surely_held_out(name: str) -> bool:
    """With no file named for training, `web_test-01` is held out but `test_scores` is a topic."""
    words = _words(name)
    while words and words[-1] in _AFTER_A_SPLIT:
        words.pop()
    return any(
        WORDS.get(word, TRAIN) != TRAIN and (word not in _EVERYDAY or word == words[-1])
        for word in words
    )
