"""Find a tokenizer's files, wherever they are, and read them into a spec.

A tokenizer.json is followed as it is. Only where there is none is `transformers` imported, which
takes seconds, to build one from the older files. No code that comes with a tokenizer is run.
"""

import contextlib
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokenmill import storage
from tokenmill.errors import DataError, NotFoundError, TokenmillError, UsageError
from tokenmill.storage.signatures import refuse_lfs_pointer
from tokenmill.tokenizer.convert import to_json
from tokenmill.tokenizer.hub import CachedCopy, Download, first_line
from tokenmill.tokenizer.spec import Json, TokenizerSpec, make_spec

Reader = Callable[[str], bytes | None]  # a file of the tokenizer by name; None if it has none

_HUB_NAME = re.compile(r"(?P<repo>(\w[\w.-]*/)?\w[\w.-]*)(@(?P<revision>\S+))?", re.ASCII)
_ACCEPTED = "Give a Hub name such as gpt2, a tokenizer's folder, or a tokenizer.json."
_MAX_FILE_BYTES = 256 << 20


def load_tokenizer(source: object, eos: str | None = None) -> TokenizerSpec:
    """Load a Hub name (`NAME[@REVISION]`), a folder, a tokenizer.json or a tokenizer object.

    A folder may be a built dataset, and may be remote. `eos` overrides the tokenizer's own.
    """
    if isinstance(source, TokenizerSpec):
        if eos is None or eos == source.eos_token:
            return source
        stated = {"bos_token_id": source.bos_id}
        return make_spec(source.name, json.loads(source.json), stated, eos)
    if not isinstance(source, str | os.PathLike):
        return _from_object(source, eos)
    location = os.path.expanduser(os.fsdecode(source))
    if "://" in location or os.path.exists(location):
        return _from_location(location, eos)
    named = _HUB_NAME.fullmatch(location) if isinstance(source, str) else None
    if named is None or location.endswith((".json", ".model")):
        raise UsageError(f"There is no tokenizer at {location!r}. {_ACCEPTED}")
    return _from_hub(named["repo"], named["revision"], eos)


def _from_location(location: str, eos: str | None) -> TokenizerSpec:
    remote = "://" in location
    location = location.rstrip("/") if remote else os.path.abspath(location)
    name = storage.public(location)
    file = name.rpartition("/")[2]
    is_file = file.endswith(".json") if remote else not os.path.isdir(location)
    folder = storage.parent(location) if is_file else location

    def read(member: str) -> bytes | None:
        if is_file and member != "tokenizer.json" and file != "tokenizer.json":
            return None  # the files beside one of another name may be another tokenizer's
        path = location if is_file and member == "tokenizer.json" else storage.join(folder, member)
        try:
            return storage.read_bytes(path, 0, _MAX_FILE_BYTES + 1)
        except NotFoundError:
            return None

    if spec := _from_files(name, read, eos):
        return spec
    if remote or not any(Path(location).glob("*config.json")):
        raise UsageError(f"{name} holds no tokenizer.json. {_ACCEPTED}")
    return _from_older_files(name, location, None, eos)


def _from_hub(repo: str, revision: str | None, eos: str | None) -> TokenizerSpec:
    if revision is None and (cached := CachedCopy.find(repo)):
        spec = None
        with contextlib.suppress(TokenmillError):  # the copy may be partial, or out of date
            spec = _from_files(repo, cached.read, eos)
        if cached.is_current() and spec:
            return spec
    download = Download(repo, revision)
    spec = _from_files(download.name, download.read, eos)
    return spec or _from_older_files(download.name, repo, revision, eos)


def _from_files(name: str, read: Reader, eos: str | None) -> TokenizerSpec | None:
    def parse(member: str) -> Json | None:
        if (data := read(member)) is None:
            return None
        where = (
            name if name.endswith(".json") and member == "tokenizer.json" else f"{name}/{member}"
        )
        refuse_lfs_pointer(where, data)
        if len(data) > _MAX_FILE_BYTES:
            raise DataError(f"{where} is over 256 MiB, too large to be a tokenizer. {_ACCEPTED}")
        try:
            parsed = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{where} is not JSON ({error}). {_ACCEPTED}") from error
        if not isinstance(parsed, dict) or (member == "tokenizer.json" and "model" not in parsed):
            raise DataError(f"{where} is JSON, but not a {member}. {_ACCEPTED}")
        return parsed

    if (config := parse("tokenizer.json")) is None:
        return None
    settings = parse("tokenizer_config.json") or {}
    # As in `transformers`, the older special_tokens_map.json wins unless the config supersedes it.
    if "added_tokens_decoder" not in settings or "eos_token" not in settings:
        settings |= parse("special_tokens_map.json") or {}
    stated: dict[str, object] = {
        key: value.get("content") if isinstance(value, dict) else value
        for key, value in settings.items()
        if key == "bos_token" or (key == "eos_token" and value)
    }
    if "eos_token" not in stated:
        model = parse("config.json") or {}
        stated |= {key: model.get(key) for key in ("eos_token_id", "bos_token_id")}
    return make_spec(name, config, stated, eos)


def _from_older_files(
    name: str, where: str, revision: str | None, eos: str | None
) -> TokenizerSpec:
    from transformers import AutoTokenizer

    try:
        loaded = AutoTokenizer.from_pretrained(where, revision=revision, trust_remote_code=False)
    except Exception as error:
        raise UsageError(
            f"{name} has no tokenizer.json, and transformers could not load it: "
            f"{first_line(error)}\n{_ACCEPTED}"
        ) from error
    return _from_object(loaded, eos, name)


def _from_object(source: Any, eos: str | None, name: str | None = None) -> TokenizerSpec:
    if name is None:
        name = str(getattr(source, "name_or_path", "")) or "custom"
        if os.path.exists(name) or not _HUB_NAME.fullmatch(name):
            name = os.path.basename(os.path.abspath(name))
    stated = {
        key: getattr(source, key) for key in ("eos_token", "bos_token") if hasattr(source, key)
    }
    return make_spec(name, json.loads(to_json(source)), stated, eos)
