"""What a glob means, on a disk and on every server.

`*`, `?` and `[abc]` match within one name, `**` matches any depth of folders, and none matches a
leading dot. A `Glob` is followed one name at a time, so a listing enters only the folders that can
still match.
"""

import functools
import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from tokenmill.storage.locations import Location, is_web, public

WILDCARD = re.compile(r"[*?\[]")

_Patterns = tuple[str, ...]  # one for each name of a path


def is_glob(location: Location) -> bool:
    """Tell whether `location` has a wildcard. A web URL's host and query do not count."""
    text = os.fspath(location)
    return bool(WILDCARD.search("".join(public(text).split("/")[3:]) if is_web(text) else text))


def matches(path: str, pattern: str) -> bool:
    """Tell whether listing `pattern` would find `path`. Both start from the same folder."""
    glob = Glob.of(pattern.replace(os.sep, "/").split("/"))
    return glob.finds(path.replace(os.sep, "/"))


class Glob:
    """What is left to match below one folder: several alternatives, once a `**` has been met."""

    def __init__(self, alternatives: frozenset[_Patterns]) -> None:
        self.is_complete = () in alternatives  # a file here is a match
        self._unfinished = [patterns for patterns in alternatives if patterns]
        self.goes_deeper = bool(self._unfinished)  # a folder here may hold one
        firsts = {patterns[0] for patterns in self._unfinished}
        self.is_recursive = "**" in firsts
        # A name can match only if it starts with one of these, which is quicker to test.
        self.prefixes = tuple(WILDCARD.split(first)[0] for first in firsts)
        # The only names that can match, if they are known without listing the folder.
        self.names = None if any(map(WILDCARD.search, firsts)) else sorted(firsts)

    @staticmethod
    def of(patterns: Iterable[str]) -> "Glob":
        return _glob((tuple(filter(None, patterns)),))

    def below(self, name: str) -> "Glob":
        return _glob(
            tuple(
                patterns if patterns[0] == "**" else patterns[1:]
                for patterns in self._unfinished
                if fnmatchcase(name, patterns[0]) and (patterns[0][0] == "." or name[0] != ".")
            )
        )

    def finds(self, path: str) -> bool:
        return functools.reduce(Glob.below, filter(None, path.split("/")), self).is_complete


@functools.lru_cache(maxsize=256)
def _glob(alternatives: tuple[_Patterns, ...]) -> Glob:
    found = set(alternatives)
    for patterns in alternatives:
        while patterns[:1] == ("**",):  # which may match no folder at all
            found.add(patterns := patterns[1:] or ("*",))
    return Glob(frozenset(found))
