"""What the Hub stand-in stores and answers with: contents, commits, repos and replies."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

DATE = "2026-01-01T00:00:00.000Z"

_LFS_SUFFIXES = (".arrow", ".bin", ".gz", ".npy", ".parquet", ".zst")
_LFS_BYTES = 10_000_000
_HELD_BYTES = 32 << 20


def is_lfs(name, size):
    return size > 0 and (size >= _LFS_BYTES or name.endswith(_LFS_SUFFIXES))


class Sparse:
    """A file of any size that takes no room: zeros but for `{offset: bytes}`, or whatever
    `function(start, stop)` gives. Two of the same size differ only if their `parts` or `label` do.
    """

    def __init__(self, size, parts=(), label=""):
        self.size, self._parts = size, parts if callable(parts) else dict(parts)
        self.label = f"{size} {label} {'' if callable(parts) else self._parts}"

    def read(self, start, stop):
        if callable(self._parts):
            return bytes(self._parts(start, stop))
        data = bytearray(stop - start)
        for offset, part in self._parts.items():
            low, high = max(start, offset), min(stop, offset + len(part))
            if low < high:
                data[low - start : high - start] = part[low - offset : high - offset]
        return bytes(data)


class Content:
    """A file's bytes. A big file stays on disk, and its hashes are of its name and time."""

    def __init__(self, source):
        if isinstance(source, str):
            source = source.encode()
        if isinstance(source, Path) and source.stat().st_size <= _HELD_BYTES:
            source = source.read_bytes()
        self.source = source
        if isinstance(source, Path):
            self.size = source.stat().st_size
            self._hashed = f"{source} {source.stat().st_mtime_ns}".encode()
        elif isinstance(source, Sparse):
            self.size, self._hashed = source.size, source.label.encode()
        else:
            self.size, self._hashed = len(source), source

    @cached_property
    def sha256(self):
        return hashlib.sha256(self._hashed).hexdigest()

    @cached_property
    def git_oid(self):
        return hashlib.sha1(b"blob %d\0" % self.size + self._hashed).hexdigest()

    def read(self, start=0, stop=None):
        stop = self.size if stop is None else stop
        if isinstance(self.source, Sparse):
            return self.source.read(start, stop)
        if not isinstance(self.source, Path):
            return self.source[start:stop]
        with self.source.open("rb") as file:
            file.seek(start)
            return file.read(stop - start)


def contents(files):
    """From a folder, or a dict of names to bytes, text, paths, `Sparse` files or `Content`."""
    if not isinstance(files, dict):
        root = Path(files)
        files = {p.relative_to(root).as_posix(): p for p in root.rglob("*") if p.is_file()}
    return {n: f if isinstance(f, Content) else Content(f) for n, f in sorted(files.items())}


@dataclass
class Commit:
    oid: str
    files: dict[str, Content]
    title: str
    added: tuple[str, ...] = ()
    deleted: tuple[str, ...] = ()

    @cached_property
    def children(self):
        """Each folder's entries, as paths from the root."""
        folders = {"": set()}
        for path in self.files:
            while path:
                above = path.rpartition("/")[0]
                folders.setdefault(above, set()).add(path)
                path = above
        return {folder: sorted(paths) for folder, paths in folders.items()}

    def oid_of(self, path):
        content = self.files[path]
        return content.sha256 if is_lfs(path, content.size) else content.git_oid

    def entry(self, path):
        if path not in self.files:
            return {"type": "directory", "path": path, "size": 0, "oid": "0" * 40}
        content = self.files[path]
        entry = {"type": "file", "path": path, "size": content.size, "oid": content.git_oid}
        if is_lfs(path, content.size):
            entry["lfs"] = {"oid": content.sha256, "size": content.size, "pointerSize": 130}
        return entry


@dataclass
class Repo:
    name: str
    private: bool = False
    gated: bool = False
    commits: list[Commit] = field(default_factory=list)
    branches: dict[str, Commit] = field(default_factory=dict)

    def at(self, revision="main"):
        named = (commit for commit in self.commits if commit.oid.startswith(revision))
        return self.branches.get(revision) or next(named, None)

    def commit(self, files, title, branch="main", added=(), deleted=()):
        seed = f"{self.name} {len(self.commits)} {[(n, c.git_oid) for n, c in files.items()]}"
        commit = Commit(hashlib.sha1(seed.encode()).hexdigest(), files, title, added, deleted)
        self.commits.append(commit)
        self.branches[branch] = commit
        return commit


class Reply(Exception):
    """Returned or raised by a route. `body` is JSON, or a `Content` that is served by range."""

    def __init__(self, body=None, status=200, headers=None):
        self.status, self.headers = status, dict(headers or {})
        self.is_file = isinstance(body, Content)
        self.body = body if self.is_file else Content(b"" if body is None else json.dumps(body))
        if not self.is_file:
            self.headers.setdefault("Content-Type", "application/json")


def refusal(status, message, code=None, **headers):
    headers |= {"X-Error-Message": ascii(message)[1:-1]} | ({"X-Error-Code": code} if code else {})
    return Reply({"error": message}, status, headers)


def commit_limit(wait="about 1 hour"):
    """The wait is only in the message. The header is about another quota, which has room left."""
    message = "You have exceeded the rate limit for repository commits (128 per hour)."
    return refusal(
        429, f"{message} You can retry this action in {wait}.", RateLimit='"api";r=950;t=200'
    )
