"""Which split a name means: the name of a split, or of a file of text, tokens or positions.

One rule serves every kind of file, whether it came in a folder, a glob or a list. A word in the
name of a folder decides, or else a word in the name of the file. Every function here looks at
names alone, and gives each name one split at most.
"""

import enum
import itertools
import os
import re
from collections.abc import Sequence

TRAIN, VALIDATION, TEST = "train", "validation", "test"

WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("heldout", "validation", "val", "valid", "holdout", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), TEST),
}
# The words that may follow a prefix of token files.
TOKEN_FILE_WORDS = {
    word: split for word, split in WORDS.items() if word not in ("testing", "evaluation")
} | {"eval": VALIDATION}

TRAIN_ON_ALL = "To train on every file, pass --train-on-all (train_on_all=True)."

_EVERYDAY = ("dev", "test", "testing", "eval", "evaluation")  # these may be mere topics
_LETTERS = re.compile("[a-z]+")
_BETWEEN_WORDS = re.compile("[-._ 0-9]+")  # as in `datasets`
_AFTER_A_SPLIT = (
    *("of", "part", "shard", "set", "split", "data"),
    *("json", "jsonl", "csv", "tsv", "txt"),
)
_SHARDED = re.compile(r"data/([^/]+?)-[0-9]{5}-of-[0-9]{5}[^/]*\.[^/]*")
# A capitalised word that ends a name, as in `myTest.jsonl`. `WebDev` and `SemEval` are topics.
_IN_CAMEL_CASE = re.compile(
    r"(?<=[a-z])(?=(Train|Val|Valid|Validation|Test)(Set|Data)?[0-9]*([./]|$))"
)
_EVAL = re.compile(r"(?<![a-z])eval(?![a-z])")
# Other spellings, and what each is read as.
_SPELLINGS = [
    (re.compile(r"[^\w./]"), "-"),  # split=test
    (re.compile(r"(?<![a-z])(held|hold)[-_]out"), r"\1out"),
    (re.compile(r"(?<![a-z])devtest"), "test"),
    (re.compile(r"(?<![^/])(tests|evals)(?=[-_0-9]*\.[^/]*$)"), "test"),  # a file's whole name
    (re.compile(r"(?<![a-z])(tst|test[ab])(?![a-z])"), "test"),  # as IWSLT and CoNLL have them
    (re.compile(r"(?<![a-z])news(test|dev)(?![a-z])"), r"\1"),  # as WMT has them
    (re.compile(rf"(?<![a-z])({'|'.join(WORDS)})(set|data|split)(?![a-z])"), r"\1"),
    (re.compile(r"[-_.](text_document|text_sentence|tokens|tokenized|ids|raw)(?=[-_.])"), ""),
    (_EVAL, "dev"),  # trainers call their validation file `eval`
]
_PLURALS = re.compile(r"(?<![a-z])(tests|evals)(?![a-z])")  # these count only beside `train`
_CHESS_TERMS = re.compile(r"test[6-9][0-9](?![0-9])|eval(?=[-_])|(?<=[-_])eval")


class Naming(enum.Enum):
    """What the names of files decide."""

    SPLITS = enum.auto()
    NOTHING = enum.auto()  # every file is trained on
    AS_IN_0_2 = enum.auto()  # for a view or a saved state that was made under that release's rule

    @classmethod
    def of(cls, train_on_all: bool) -> "Naming":
        return cls.NOTHING if train_on_all else cls.SPLITS


def split_of(name: str) -> str:
    """Return the usual name of a split: `validation` for `val`. Any other stays as it is."""
    return WORDS.get(name.lower(), name)


def is_held_out(name: str) -> bool:
    """Tell whether a split's name has a word for held-out data in it, as `test_matched` has."""
    return bool(_splits_in([name]) - {TRAIN})


def sharded_splits(names: Sequence[str]) -> list[str | None]:
    """Give the split of each `data/SPLIT-00000-of-00001.*`, as `push_to_hub` names its files."""
    return [match[1] if (match := _SHARDED.fullmatch(name)) else None for name in names]


def file_splits(
    names: Sequence[str], naming: Naming = Naming.SPLITS, *, repo: bool = False
) -> list[str | None]:
    """Give the split that each file's name means, or None where it means none.

    In a `repo`, as in `datasets`, a file's own name cannot add it to a split that has a folder,
    and `eval` means test data.
    """
    if naming is Naming.NOTHING:
        return [TRAIN] * len(names)
    if naming is Naming.SPLITS:
        if repo:
            names = [_EVAL.sub(TEST, _lowered(name)) for name in names]
        names = list(map(_respelled, names))
        if any(TRAIN in _splits_in(name.split("/")) for name in names):
            names = [_PLURALS.sub(TEST, name) for name in names]
    paths = [name.split("/") for name in names]
    folders = [path[:-1] for path in paths]
    stems = [path[-1].rpartition(".")[0] or path[-1] for path in paths]
    by_folder, by_stem = _one_each(folders), _one_each([[stem] for stem in stems])
    if len(set(by_folder)) == 1 and TRAIN in by_stem and {VALIDATION, TEST} & set(by_stem):
        by_folder = [None] * len(names)  # training_data/train.jsonl and training_data/test.jsonl
    in_folders = set(by_folder)
    says_train = TRAIN in (folder or own for folder, own in zip(by_folder, by_stem, strict=True))

    def split(at: int) -> str | None:
        folder, own = by_folder[at], by_stem[at]
        if not says_train:
            sure = any(map(_surely_held_out, [*folders[at], stems[at]]))
            return (folder or own) if sure else None
        if folder == TRAIN and naming is Naming.SPLITS and _surely_held_out(stems[at]):
            return own  # training_data/val.jsonl
        return folder or (None if repo and own in in_folders else own)

    return list(map(split, range(len(names))))


def token_file_splits(names: Sequence[str], naming: Naming = Naming.SPLITS) -> list[str | None]:
    """Apply `file_splits` to files of ids, for which release 0.2 had a rule of their own."""
    if naming is Naming.AS_IN_0_2:
        return _token_file_splits_of_0_2(names)
    return file_splits(names, naming)


def says_eval(name: str) -> bool:
    """Tell whether a file's name has the word `eval`, which meant test data to release 0.2."""
    return _EVAL.search(name.lower()) is not None


def position_file_splits(names: Sequence[str], naming: Naming = Naming.SPLITS) -> list[str | None]:
    """Apply `token_file_splits` to chess positions, where `test80` and `d9_eval` are no splits."""
    if naming is Naming.AS_IN_0_2:
        words = [_LETTERS.findall(name.lower()) for name in names]
        return [VALIDATION if VALIDATION in _plain_splits(each) else None for each in words]
    return token_file_splits([_CHESS_TERMS.sub("x", _lowered(name)) for name in names], naming)


def with_folders(files: Sequence[tuple[str, str]]) -> list[str]:
    """Name the files of several inputs as they would be named in one folder above them all.

    Each file is its location and its name below its own input. So the list `train/a test/b` is
    divided as its parent is. A folder is added only if it plainly names a split and is about as
    near to its file as the other inputs are, because `/home/dev` says nothing of the data.
    """
    roots = [_root(location, name) for location, name in files]
    distinct = {root: root.split("/") for root in roots}
    levels = zip(*distinct.values(), strict=False)
    shared = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, levels)))
    depth = max(min((len(parts) - shared for parts in distinct.values()), default=0), 1)
    prefixes = {
        root: "".join(f"{part}/" for part in parts[shared:][-depth:] if _names_a_split(part))
        for root, parts in distinct.items()
    }
    return [prefixes[root] + name for root, (_, name) in zip(roots, files, strict=True)]


def _root(location: str, name: str) -> str:
    location = location.partition("?")[0].replace(os.sep, "/")
    return location.rsplit("/", name.count("/") + 1)[0]


def _names_a_split(folder: str) -> bool:
    folder = _respelled(folder)
    return folder in WORDS or _surely_held_out(folder)


def _lowered(name: str) -> str:
    return _IN_CAMEL_CASE.sub("-", name).lower()


def _respelled(name: str) -> str:
    name = _lowered(name)
    for spelling, usual in _SPELLINGS:
        name = spelling.sub(usual, name)
    return name


def _words(name: str) -> list[str]:
    return [word for word in _BETWEEN_WORDS.split(name.lower()) if word]


def _splits_in(names: Sequence[str]) -> set[str]:
    return {WORDS[word] for name in names for word in _words(name) if word in WORDS}


def _one_each(files: Sequence[Sequence[str]]) -> list[str | None]:
    """Choose one split for each file, given the names of its folders or its own name.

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
    """Tell a held-out name from a topic: `web_test-01` is held out, and `test_scores` is not."""
    words = _words(name)
    while words and words[-1] in _AFTER_A_SPLIT:
        words.pop()
    return any(
        WORDS.get(word, TRAIN) != TRAIN and (word not in _EVERYDAY or word == words[-1])
        for word in words
    )


def _plain_splits(words: Sequence[str]) -> set[str]:
    return {WORDS[word] for word in words if word in WORDS and word not in _EVERYDAY}


def _token_file_splits_of_0_2(names: Sequence[str]) -> list[str | None]:
    """Take a folder's word, or else the last in the path. `test` counts only beside `train`."""

    def word_of(name: str) -> str | None:
        folders = [folder for folder in name.split("/")[:-1] if folder in TOKEN_FILE_WORDS]
        found = folders[:1] or [word for word in _LETTERS.findall(name) if word in TOKEN_FILE_WORDS]
        return found[-1] if found else None

    words = [word_of(name.lower()) for name in names]
    if not any(word and WORDS[word] == TRAIN for word in words):
        words = [None if word in _EVERYDAY else word for word in words]
    return [TOKEN_FILE_WORDS[word] if word else None for word in words]
