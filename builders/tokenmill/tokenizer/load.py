"""Find a tokenizer's files, wherever they are, recognise their kind, and read them into a spec.

A tokenizer.json is followed as it is. Anything else is converted to one, which imports
`transformers` and takes seconds. No code that comes with a tokenizer is run.
"""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from tokenmill import storage
from tokenmill.errors import DataError, NotFoundError, UsageError
from tokenmill.storage.signatures import refuse_lfs_pointer
from tokenmill.tokenizer import from_merges, from_sentencepiece, from_tiktoken, from_transformers
from tokenmill.tokenizer.hub import HubTokenizer
from tokenmill.tokenizer.original import PROBES, Conversion, agrees
from tokenmill.tokenizer.spec import Json, TokenizerSpec, backend, make_spec
from tokenmill.tokenizer.special import EosChoice

ReadMember = Callable[[str], bytes | None]  # a file of the tokenizer by name; None if it has none

_HUB_NAME = re.compile(r"(?P<repo>(\w[\w.-]*/)?\w[\w.-]*)(@(?P<revision>\S+))?", re.ASCII)
_FILE_NAME = re.compile(r".*\.(json|tiktoken|model(\.v\w+)?)")
_VOCABULARIES = ("tekken.json", "*.model", "*.tiktoken", *(f"*{end}" for end in from_merges.PAIRS))
_ACCEPTED = (
    "Give a Hub name such as gpt2, a tiktoken name such as cl100k_base, a tokenizer's folder, or "
    "its file: tokenizer.json, a SentencePiece model, tekken.json, vocab.json or tiktoken's ranks."
)
_MAX_FILE_BYTES = 256 << 20


def load_tokenizer(
    source: object, eos: str | int | None = None, *, need_eos: bool = True
) -> TokenizerSpec:
    """Load a Hub name (`NAME[@REVISION]`), a tiktoken name, a folder, a file or an object.

    A folder may be a built dataset, and may be remote. `FILE#PATTERN` gives the split pattern that
    a file lacks. `eos` overrides the tokenizer's own. Without `need_eos`, a tokenizer that has
    only a BOS loads too.
    """
    choice = EosChoice(eos, need_eos)
    if isinstance(source, TokenizerSpec):
        if eos is None or eos == source.eos_token:
            return source
        stated = {"bos_token_id": source.bos_id}
        spec = make_spec(source.name, json.loads(source.json), stated, choice, source.original)
        return replace(spec, template_start=source.template_start)
    if not isinstance(source, str | os.PathLike):
        return _from_object(source, choice)
    location, pattern = _split_pattern(os.path.expanduser(os.fsdecode(source)))
    if "://" in location or os.path.exists(location):
        return _from_location(location, pattern, choice)
    if source in from_tiktoken.NAMES:
        return _from_object(from_tiktoken.named_encoding(location), choice)
    named = _HUB_NAME.fullmatch(location) if isinstance(source, str) else None
    if named is None or _FILE_NAME.fullmatch(location):
        raise UsageError(f"There is no tokenizer at {location!r}. {_ACCEPTED}")
    return _from_hub(named["repo"], named["revision"], choice)


def is_for_auto_tokenizer(name: str) -> bool:
    """Tell whether `name` is a Hub repo or a model's folder, as `AutoTokenizer` takes."""
    if os.path.isdir(name):
        return any(Path(name).glob("*config.json")) or Path(name, "tokenizer.json").exists()
    named = _HUB_NAME.fullmatch(name) and not _FILE_NAME.fullmatch(name)
    return bool(named) and name not in from_tiktoken.NAMES and not os.path.exists(name)


def _split_pattern(location: str) -> tuple[str, str | None]:
    for mark in re.finditer("#", "" if os.path.exists(location) else location):
        path = location[: mark.start()]
        if "://" in path or os.path.exists(path):
            return path, location[mark.end() :]
    return location, None


@dataclass(frozen=True)
class TokenizerFiles:
    """A folder or a repo of tokenizer files."""

    name: str
    read_member: ReadMember

    def read(self, member: str) -> bytes | None:
        if (data := self.read_member(member)) is not None:
            refuse_lfs_pointer(self.where(member), data)
            if len(data) > _MAX_FILE_BYTES:
                raise DataError(
                    f"{self.where(member)} is over 256 MiB, too large for a tokenizer. {_ACCEPTED}"
                )
        return data

    def parse(self, member: str, data: bytes | None = None) -> Json | None:
        if data is None and (data := self.read(member)) is None:
            return None
        try:
            parsed = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{self.where(member)} is not JSON ({error}). {_ACCEPTED}") from error
        if not isinstance(parsed, dict) or (member == "tokenizer.json" and "model" not in parsed):
            raise DataError(f"{self.where(member)} is JSON, but not a {member}. {_ACCEPTED}")
        return parsed

    def text(self, member: str) -> str | None:
        try:
            data = self.read(member)
            return None if data is None else data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise DataError(f"{self.where(member)} is not UTF-8 ({error}). Save it so.") from error

    def settings(self) -> Json:
        """Read the tokenizer's config.

        As in `transformers`, special_tokens_map.json overrides a config that is of the older kind.
        """
        settings = self.parse("tokenizer_config.json") or {}
        if "added_tokens_decoder" not in settings or "eos_token" not in settings:
            settings |= self.parse("special_tokens_map.json") or {}
        return settings

    def where(self, member: str) -> str:
        named_file = self.name.rpartition("/")[2] == member
        return self.name if named_file else f"{self.name}/{member}"


def files_beside(source: object) -> TokenizerFiles | None:
    """Open the folder or repo of a tokenizer that `load_tokenizer` accepts, if it has one."""
    if not isinstance(source, str | os.PathLike) or source in from_tiktoken.NAMES:
        return None
    location, _ = _split_pattern(os.path.expanduser(os.fsdecode(source)))
    if "://" in location or os.path.exists(location):
        files, member = _open_location(location)
        if member is None and (based := _of_view(files, location)):
            return files_beside(based)
        return files if member is None else None
    repo, _, revision = location.partition("@")
    on_hub = HubTokenizer(repo, revision or None)
    on_hub.read("tokenizer.json")  # which settles the commit of the rest
    return TokenizerFiles(on_hub.name, on_hub.read)


def _open_location(location: str) -> tuple[TokenizerFiles, str | None]:
    """Open the files at `location`, and name the one that is to be read alone, if any.

    The neighbours of any file but a tokenizer.json may be another tokenizer's.
    """
    remote = "://" in location
    location = location.rstrip("/") if remote else os.path.abspath(location)
    name = storage.public(location)
    member = name.rpartition("/")[2]
    is_file = bool(_FILE_NAME.fullmatch(member)) if remote else not os.path.isdir(location)
    folder = storage.parent(location) if is_file else location

    def read(wanted: str) -> bytes | None:
        path = location if is_file and wanted == member else storage.join(folder, wanted)
        try:
            return storage.read_bytes(path, 0, _MAX_FILE_BYTES + 1)
        except NotFoundError:
            return None

    return TokenizerFiles(name, read), member if is_file and member != "tokenizer.json" else None


def _from_location(location: str, pattern: str | None, eos: EosChoice) -> TokenizerSpec:
    files, member = _open_location(location)
    name, folder = files.name, os.path.abspath(location)
    if member is not None:
        return _from_file(files, member, pattern, eos)
    if spec := _from_tokenizer_json(files, eos):
        _refuse_pattern(name, pattern)
        return spec
    if based := _of_view(files, location):
        return load_tokenizer(based, eos.given, need_eos=eos.needed)
    if "://" in location:
        raise UsageError(f"{name} holds no tokenizer.json. {_ACCEPTED}")
    if is_for_auto_tokenizer(folder) and not Path(folder, "tekken.json").exists():
        _refuse_pattern(name, pattern)
        return _from_object(from_transformers.auto_tokenizer(name, folder), eos, name)
    return _from_file(files, _only_vocabulary(name, folder), pattern, eos)


def _of_view(files: TokenizerFiles, location: str) -> str | None:
    """Find the tokenizer of a view, which holds no copy but records where its base's is."""
    if files.read("view.sum") is None:
        return None
    view = (files.parse("manifest.json") or {}).get("view")
    stored = view.get("tokenizer") if isinstance(view, dict) else None
    based = storage.follow(location, stored) if isinstance(stored, str) else None
    return None if based is None or storage.stat(storage.join(based, "view.sum")) else based


def _only_vocabulary(name: str, folder: str) -> str:
    found = [path.name for glob in _VOCABULARIES for path in sorted(Path(folder).glob(glob))]
    if not found:
        raise UsageError(f"{name} holds no tokenizer.json, and no other vocabulary. {_ACCEPTED}")
    if len(found) > 1 and found[0] != "tekken.json":
        raise UsageError(f"{name} holds several tokenizers: {', '.join(found)}. Name one file.")
    return found[0]


def _from_hub(repo: str, revision: str | None, eos: EosChoice) -> TokenizerSpec:
    on_hub = HubTokenizer(repo, revision)
    files = TokenizerFiles(on_hub.name, on_hub.read)
    if spec := _from_tokenizer_json(files, eos):
        return spec
    if tekken := files.parse("tekken.json"):
        return _converted(files.name, from_tiktoken.convert_tekken(files.name, tekken), eos)
    loaded = from_transformers.auto_tokenizer(files.name, repo, revision)
    return _from_object(loaded, eos, files.name)


def _from_tokenizer_json(files: TokenizerFiles, eos: EosChoice) -> TokenizerSpec | None:
    if (data := files.read("tokenizer.json")) is None:
        return None
    stated: dict[str, object] = {
        key: value.get("content") if isinstance(value, dict) else value
        for key, value in files.settings().items()
        if key in ("bos_token", "add_bos_token") or (key == "eos_token" and value)
    }
    if "eos_token" not in stated:
        model = files.parse("config.json") or {}
        stated |= {key: model.get(key) for key in ("eos_token_id", "bos_token_id")}
    return replace(_parsed_spec(_Content(data, json.dumps(stated), eos, files)), name=files.name)


@dataclass(frozen=True)
class _Content:
    """All that decides the spec of a tokenizer.json, but for its name."""

    data: bytes
    stated: str  # as JSON
    eos: EosChoice
    files: TokenizerFiles = field(compare=False)  # which errors name


@lru_cache(maxsize=2)
def _parsed_spec(content: _Content) -> TokenizerSpec:
    """Make a spec once for each content, since every step of a pipeline loads the same file."""
    config = content.files.parse("tokenizer.json", content.data)
    assert config is not None
    return make_spec(content.files.name, config, json.loads(content.stated), content.eos)


def _from_file(
    files: TokenizerFiles, member: str, pattern: str | None, eos: EosChoice
) -> TokenizerSpec:
    """Load one file by what it holds, not by its name: Llama 3's tokenizer.model is tiktoken's."""
    name, where = files.name, files.where(member)
    if (data := files.read(member)) is None:
        raise UsageError(f"There is no tokenizer at {where}. {_ACCEPTED}")
    if from_tiktoken.is_rank_file(data):
        conversion = from_tiktoken.convert_rank_file(where, data, pattern, eos.as_id)
        return _converted(name, conversion, eos)
    if not member.endswith(".json") and (model := from_sentencepiece.parse_model(data)):
        _refuse_pattern(where, pattern)
        return _converted(name, from_sentencepiece.convert_model(where, model), eos)
    if not member.endswith(".json") and b"{" not in data[:8]:
        raise DataError(f"{where} is cut short, or is no tokenizer that we know. {_ACCEPTED}")
    parsed = files.parse(member, data) or {}
    if from_merges.is_vocabulary(parsed):
        merges = from_merges.merges_name(member)
        if not merges or (listed := files.read(merges)) is None:
            raise DataError(
                f"{where} is only a vocabulary, not a tokenizer.json, and has no "
                f"{merges or 'merges.txt'} beside it. {_ACCEPTED}"
            )
        return _converted(name, from_merges.convert_merges(where, parsed, listed, pattern), eos)
    _refuse_pattern(where, pattern)
    if from_tiktoken.is_tekken(parsed):
        return _converted(name, from_tiktoken.convert_tekken(where, parsed), eos)
    if "model" not in parsed:
        raise DataError(f"{where} is JSON, but not a tokenizer.json. {_ACCEPTED}")
    return make_spec(name, parsed, {}, eos)


def _refuse_pattern(name: str, pattern: str | None) -> None:
    if pattern is not None:
        raise UsageError(f"{name} says itself how text is split. Leave #{pattern} out.")


def _from_object(source: Any, eos: EosChoice, name: str | None = None) -> TokenizerSpec:
    if name is None:
        name = str(getattr(source, "name_or_path", None) or getattr(source, "name", "")) or "custom"
        if os.path.exists(name) or not _HUB_NAME.fullmatch(name):
            name = os.path.basename(os.path.abspath(name))
    if from_tiktoken.is_encoding(source):
        conversion = from_tiktoken.convert_encoding(name, source)
    elif hasattr(source, "serialized_model_proto"):
        model = from_sentencepiece.parse_model(source.serialized_model_proto())
        if model is None:
            raise UsageError("The SentencePieceProcessor has no model. Load one into it first.")
        conversion = from_sentencepiece.convert_model(name, model)
    else:
        conversion = from_transformers.convert_object(name, source)
    return _converted(name, conversion, eos)


def _converted(name: str, conversion: Conversion, eos: EosChoice) -> TokenizerSpec:
    text, original = conversion.tokenizer.to_str(), conversion.original
    spec = make_spec(name, json.loads(text), conversion.stated, eos, original)
    if original is None or agrees(original, backend(spec.json, False), name, PROBES):
        return spec
    return replace(spec, original=None)  # so that the difference is reported only once
