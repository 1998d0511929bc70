"""Read `hf://` URLs under HF_HUB_OFFLINE, from what `hf download` left in the Hub's cache.

Files keep their `hf://` URLs, so a build or a stream is the same as with a network. Newer releases
of that library also save the list of a commit's files. With it, a file that was not downloaded is
still listed, and reading it is an error. Without it, nothing shows whether a folder is whole,
so files can be read by name but not listed.
"""

import contextlib
import functools
import os
import shlex
from dataclasses import replace

import huggingface_hub
from huggingface_hub import constants

from tokenmill.errors import NotFoundError
from tokenmill.report import printable
from tokenmill.storage import local
from tokenmill.storage.hub_address import COMMIT, HubAddress
from tokenmill.storage.locations import File, shown
from tokenmill.storage.remote.server import Body, Expected, OfflineError


def _folder(place: HubAddress) -> str:
    return os.path.join(constants.HF_HUB_CACHE, f"{place.kind}--{place.repo.replace('/', '--')}")


def _snapshot(place: HubAddress) -> str:
    return os.path.join(_folder(place), "snapshots", place.revision or "")


def _not_downloaded(place: HubAddress, is_file: bool = False) -> OfflineError:
    command = ["hf", "download", place.repo, *([place.path] if is_file else [])]
    command += ["--repo-type", "dataset"] if place.kind == "datasets" else []
    command += ["--revision", place.ref] if place.revision else []
    return OfflineError(
        f"Cannot read {shown(place.url)} while HF_HUB_OFFLINE is set, as it was not downloaded. "
        f"Unset it, or run this where there is a network: {printable(shlex.join(command))}"
    )


def pin(url: str) -> str:
    place = HubAddress.parse(url)
    assert place
    if place.is_pinned:
        return place.url
    with contextlib.suppress(NotFoundError):
        saved = local.read_bytes(os.path.join(_folder(place), "refs", place.ref), 0, 64)
        if commit := COMMIT.fullmatch(saved.decode(errors="replace").strip()):
            return place.at(commit[0]).url
    raise _not_downloaded(place)


@functools.lru_cache(maxsize=16)
def _whole_listing(root: HubAddress, cache: str) -> dict[str, File] | None:
    """Return every file of a commit by its path, downloaded or not, if that list was saved."""
    if hasattr(huggingface_hub, "get_cached_repo_tree"):
        with contextlib.suppress(huggingface_hub.errors.CachedRepoTreeNotFoundError):
            tree = huggingface_hub.get_cached_repo_tree(
                root.repo, repo_type=root.repo_type, revision=root.revision, cache_dir=cache
            )
            return {f.path: File(f"{root.url}/{f.path}", f.path, f.size, f.blob_id) for f in tree}
    return None


def _listing(place: HubAddress) -> dict[str, File] | None:
    if not os.path.isdir(_snapshot(place)):
        raise _not_downloaded(place)
    return _whole_listing(place.root, str(constants.HF_HUB_CACHE))


def path_of(url: str) -> str | None:
    """Return a file's path on this disk, or None if it was not downloaded."""
    place = HubAddress.of(url)
    path = os.path.join(_snapshot(place), place.path)
    return path if os.path.isfile(path) else None


def stat(url: str) -> File | None:
    place = HubAddress.of(url)
    listing, path = _listing(place), path_of(url)
    on_disk = local.stat(path) if path else None
    file = on_disk if listing is None else listing.get(place.path)
    if file is None:
        return None
    # The cache links each name to a file that is named by the hash that the Hub lists.
    version = os.path.basename(os.readlink(path)) if path and os.path.islink(path) else file.version
    return replace(file, url=url, name=place.path.rpartition("/")[2], version=version)


def entries(url: str, recursive: bool) -> dict[str, File | None]:
    place = HubAddress.of(url)
    if (listing := _listing(place)) is None:
        raise OfflineError(
            f"Cannot list {shown(url)} while HF_HUB_OFFLINE is set: no list of the repo's files "
            "was saved, so a part could pass for the whole. Download it with a newer "
            "huggingface_hub, or to use just what is there, pass the folder "
            f"{printable(os.path.join(_snapshot(place), place.path))}"
        )
    prefix = place.path and place.path + "/"
    found: dict[str, File | None] = {}
    for name in (path.removeprefix(prefix) for path in listing if path.startswith(prefix)):
        if "/" in name and not recursive:
            found[name.partition("/")[0]] = None
        elif file := stat(f"{url}/{name}"):
            found[name] = replace(file, name=name)
    return found


def get(expected: Expected, start: int, stop: int | None) -> Body:
    if (path := path_of(expected.url)) is None:
        if stat(expected.url) is None:
            raise NotFoundError(f"{shown(expected.url)} does not exist, or was not downloaded.")
        raise _not_downloaded(HubAddress.of(expected.url), is_file=True)
    file = local.open_read(path, start)
    return Body(start, os.fstat(file.fileno()).st_size, "", file.read, file.close)
