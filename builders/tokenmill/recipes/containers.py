"""Folders and repos whose files are not the corpus: another tool's store, or a script's links."""

import re
from collections.abc import Sequence

from tokenmill import storage
from tokenmill.documents import kinds
from tokenmill.errors import DataError, UsageError
from tokenmill.recipes.table_logs import refuse_deleted_rows
from tokenmill.recipes.token_data import listed_as_tokens, only_beside_tokens
from tokenmill.report import printable
from tokenmill.storage import File, signatures

_PEEK_BYTES = 16 << 10
_FILES_PEEKED = 3
_MOST_SCRIPTS = 3  # a folder with more at its top is a program
_IMPORTS_DATASETS = re.compile(rb"^(?:import|from) datasets\b", re.MULTILINE)
_LINK = re.compile(
    rb"\w+://\S+|[\w.=-]+(?:/[\w.=-]+)+"
)  # a URL, or a path that a script would put after one


class NoDataError(UsageError):
    """An input that names no file of documents. It may still name token files."""


def refuse_containers(where: str, data: Sequence[File], others: Sequence[File]) -> None:
    """Refuse a listing that is no plain corpus. `data_files` divides it into the two lists."""
    if found := signatures.recognise_folder(file.name for file in data):
        raise found.error(printable(where))
    for file in () if data else others:
        if found := signatures.by_name(file.name):
            raise NoDataError(
                printable(
                    f"{where} holds no data files: {file.name} is {found.what}. {found.way_out}"
                )
            )
    refuse_token_data(where, data, others)
    refuse_deleted_rows(data, others)


def refuse_token_data(where: str, data: Sequence[File], others: Sequence[File]) -> None:
    if data and (listed_as_tokens(data, others) or only_beside_tokens(data, others)):
        raise NoDataError(
            printable(
                f"{where} holds token files, not text. Build them apart from any text, or read "
                "them with loaders/token_bin."
            )
        )


def without_loading_script(
    where: str, data: list[File], files: Sequence[File], is_repo: bool
) -> list[File]:
    """Return the data beside a `datasets` script. Refuse mere lists of what it would download."""
    if any(kinds.holds_records(file.name) for file in data):
        rest = [file for file in data if not kinds.holds_records(file.name)]
        if sum(file.size for file in rest) * 2 < sum(file.size for file in data):
            return data
    script = _loading_script(where, files, is_repo)
    rest = [file for file in data if not (script and file.name.endswith(".py"))]
    largest = sorted(rest, key=lambda file: -file.size)[:_FILES_PEEKED]
    if not (script or is_repo) or not all(map(_lists_links, largest)):
        return rest
    held = [f"a loading script ({script.name})"] if script else []
    held += [f"lists of URLs or paths (such as {largest[0].name})"] if largest else []
    ways = "Download the files that it names, and build from those"
    if script:
        ways += ", or load a local copy of the script with tokenmill.load_dataset(PATH, "
        ways += "trust_remote_code=True)"
    raise DataError(
        printable(
            f"{where} holds {' and '.join(held)}, not the corpus. {ways}. "
            f"If these files are the text that you want, pass '{storage.join(where, '**')}'."
        )
    )


def _loading_script(where: str, files: Sequence[File], is_repo: bool) -> File | None:
    scripts = [file for file in files if file.name.endswith(".py") and "/" not in file.name]
    if len(scripts) > _MOST_SCRIPTS:
        return None
    if not is_repo:  # `datasets` names a script for its folder
        scripts = [file for file in scripts if file.name == f"{storage.public(where)}.py"]
    return next((file for file in scripts if _IMPORTS_DATASETS.search(_head(file))), None)


def _lists_links(file: File) -> bool:
    if kinds.holds_records(file.name):
        return False
    lines = [line.strip() for line in _head(file).splitlines()]
    lines = [line for line in (lines[:-1] if file.size > _PEEK_BYTES else lines) if line]
    return bool(lines) and all(_LINK.fullmatch(line) for line in lines)


def _head(file: File) -> bytes:
    return storage.read_bytes(file.url, 0, _PEEK_BYTES) if file.size else b""
