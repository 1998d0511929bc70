"""The plan of a build, saved beside its work, and what a rerun may and may not change."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tokenmill import storage
from tokenmill.building.build import Build
from tokenmill.building.records import load_record, read_checked, record_path, write_checked
from tokenmill.building.task import Task
from tokenmill.formats.manifest import WORK
from tokenmill.report import flag
from tokenmill.storage.checksums import digest

PLAN = f"{WORK}/plan.json"
VERSION = 2

# For messages. Any other setting is called by its flag.
_CALLED = {
    "tokenizer": "the tokenizer's content hash",
    "eos_id": "the EOS id",
    "bos_id": "the BOS id",
    "row_length": "the row length",
    "chat_template": "the chat template's hash",
    "masks": "the list of mask fields",
    "feeds": "the list of sources",
    "revision": "the version",
}


@dataclass(frozen=True)
class Plan:
    settings: dict[str, Any]  # all that decides a unit's shards, by field name
    inputs: dict[str, dict[str, Any]]  # the same, of each input
    key: str  # that the work records bear: a hash of those two, as the first run had them
    files: list[list[tuple[str, int, str]]]  # name, size and mtime or ETag, for each feed
    destinations: list[str]  # the folders that it may write shards in
    tokens: int | None
    on_error: str
    revisions: dict[str, str]
    version: int = VERSION


def make_plan(build: Build) -> Plan:
    spec, info, feeds = build.spec, build.info, build.feeds
    settings = {
        "tokenizer": info.tokenizer,
        "eos_id": info.eos_id,
        "dtype": info.dtype.name,
        "weight": build.weights,
        "row_length": info.row_length,
        **{name: value for name, value in spec.sharding().items() if name != "tokens"},
        "bos_id": build.bos_id,
        **build.chat_settings,
        "feeds": [(feed.origin.name, feed.split) for feed in feeds],
    }
    inputs: dict[str, dict[str, Any]] = {}
    for feed in feeds:
        own = {name: value for name, value in feed.settings.items() if name != "on_error"}
        inputs.setdefault(feed.origin.name, {}).update(own, revision=feed.origin.revision)
    settings, inputs = json.loads(json.dumps([settings, inputs]))  # as they will be read back
    skips = any(feed.settings.get("on_error") == "skip" for feed in feeds)
    return Plan(
        settings,
        inputs,
        key=_hash([settings, inputs]),
        files=[[(file.name, file.size, file.version) for file in feed.files] for feed in feeds],
        destinations=[str(dest) for feed in feeds for dest in feed.caps],
        tokens=spec.tokens,
        on_error="skip" if skips else "fail",
        revisions={repo: commit for feed in feeds for repo, commit in feed.revisions.items()},
    )


def _hash(values: object) -> str:
    return digest(json.dumps(values, sort_keys=True).encode())


def save_plan(folder: str, plan: Plan) -> None:
    write_checked(storage.join(folder, PLAN), plan)


def load_plan(folder: str) -> Plan | None:
    """None if it is missing, damaged, or from a later release."""
    values = read_checked(storage.join(folder, PLAN))
    if values is not None and "version" not in values:
        from tokenmill.building.migration import upgrade_plan

        values = upgrade_plan(values)
    if values is None or values["version"] != VERSION:
        return None
    values["files"] = [list(map(tuple, files)) for files in values["files"]]
    return Plan(**values)


def continuing(old: Plan | None, new: Plan) -> Plan:
    """`new`, with the key of the work that was done under `old`, if that work is of use to it."""
    return replace(new, key=old.key) if old and not _other_setting(old, new) else new


def difference(old: Plan, new: Plan, finished: bool) -> str | None:
    """Why `new` cannot continue `old`, if it cannot."""
    if why := _other_setting(old, new):
        return why
    if (old.tokens is None) != (new.tokens is None) or (new.tokens or 0) < (old.tokens or 0):
        return _was("--tokens", old.tokens, new.tokens)
    # Units that met no error are the same under `skip`, so a stopped build may take that advice.
    if old.on_error != new.on_error and (finished or old.on_error == "skip"):
        return _was("--on-error", old.on_error, new.on_error)
    for old_files, new_files in zip(old.files, new.files, strict=True):
        before, now = [f[:2] for f in old_files], [f[:2] for f in new_files]
        if before != now:
            return _file_difference(dict(before), dict(now))
    return None


def _other_setting(old: Plan, new: Plan) -> str | None:
    """A setting that one of them lacks counts as not given, so new options keep old plans valid."""
    assumed = {"bos_id": new.settings["bos_id"]}  # which the first builds did not record
    pairs = [("", assumed | old.settings, new.settings)]
    pairs += [(f" of {name}", old.inputs.get(name, {}), now) for name, now in new.inputs.items()]
    for of_what, before, now in pairs:
        for name in [*now, *before]:
            if before.get(name) != now.get(name):
                called = _CALLED.get(name) or flag(name)
                return _was(called + of_what, before.get(name), now.get(name))
    return None


def _was(name: str, old: object, new: object) -> str:
    def shown(value: object) -> str:
        return "not given" if value is None else f"{value!r:.200}"

    return f"{name} was {shown(old)}, and is now {shown(new)}"


def _file_difference(before: dict[str, int], now: dict[str, int]) -> str:
    for name in [*now, *before]:
        if name not in before or name not in now:
            return f"the input {name} is {'new' if name in now else 'gone'}"
        if before[name] != now[name]:
            return f"the input {name} was {before[name]:,} bytes, and is now {now[name]:,}"
    return "the inputs come in another order"


def review_touched(build: Build, old: Plan) -> tuple[str | None, list[Task]]:
    """Look into the files whose mtime or ETag is new, since a mere copy changes it.

    Gives the first real change, and the tasks whose records prove nothing either way because only
    a part of their file was ever hashed.
    """
    doubtful = []
    for index, feed in enumerate(build.feeds):
        versions = zip(feed.files, old.files[index], strict=True)
        touched = {file.name for file, (_, _, version) in versions if file.version != version}
        unproven: set[str] = set()
        tasks = []
        for number, unit in enumerate(feed.units if touched else ()):
            if names := touched.intersection(unit.files):
                task = build.task(index, number)
                tasks.append((task, names))
                if (hashes := load_record(build, task).hashes) is None:
                    unproven |= names
                    continue
                for before, now in zip(hashes, unit.hashes(), strict=True):
                    if before != now:
                        return f"the content of the input {now.name} has changed", []
        doubtful += [task for task, names in tasks if names & unproven]
    return None, doubtful


def forget(build: Build, tasks: Sequence[Task]) -> None:
    for task in tasks:
        storage.remove(record_path(build, task))
