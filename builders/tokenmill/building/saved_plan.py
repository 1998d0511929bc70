"""The plan of a build, saved beside its work, and what a rerun may and may not change."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from tokenmill import storage
from tokenmill.building.build import Build
from tokenmill.building.feed import NOT_HASHED, is_reserve
from tokenmill.building.task import Task
from tokenmill.building.work_records import load_record, read_checked, record_path, write_checked
from tokenmill.formats.manifest import WORK
from tokenmill.report import flag
from tokenmill.storage.checksums import digest

PLAN = f"{WORK}/plan.json"
VERSION = 3
RELEASED_VERSION = 2  # of release 0.2, which kept neither held-out hashes nor a reserve
SAMPLING = "sampling"  # a setting of the builds that spread their budget over many units

# For messages. Any other setting is called by its flag.
_CALLED = {
    "tokenizer": "the tokenizer's content hash",
    "eos_id": "the EOS id",
    "bos_id": "the BOS id",
    "row_length": "the row length",
    "chat_template": "the chat template's hash",
    "tool_template": "the hash of the chat template for tools",
    "masks": "the list of mask fields",
    SAMPLING: "the way that --tokens samples",
    "feeds": "the list of sources",
    "revision": "the version",
}


@dataclass(frozen=True)
class Plan:
    settings: dict[str, Any]  # all that decides a unit's shards, by field name
    inputs: dict[str, dict[str, Any]]  # such settings of each input
    key: str  # a hash of the first run's settings and inputs, which work records must bear
    files: list[list[tuple[str, int, str]]]  # name, size and mtime or ETag, for each feed
    destinations: list[str]  # the folders that it may write shards in
    tokens: int | None
    on_error: str
    revisions: dict[str, str]
    version: int = VERSION
    stamp: str | None = None  # changes when a file of stored tokens is written
    begun_by_0_2: bool = False  # stays true once this release has saved the plan again


def make_plan(build: Build) -> Plan:
    spec, info, feeds = build.spec, build.info, build.feeds
    shown = [feed for feed in feeds if not is_reserve(feed.split)]  # the reserve's come last
    settings = {
        "tokenizer": info.tokenizer,
        "eos_id": info.eos_id,
        "dtype": info.dtype.name,
        "weight": build.weights,
        "row_length": info.row_length,
        **{name: value for name, value in spec.sharding().items() if name != "tokens"},
        "bos_id": build.bos_id,
        **build.chat_settings,
        "feeds": [(feed.origin.name, feed.split) for feed in shown],
    }
    if any(feed.sample for feed in feeds):
        settings[SAMPLING] = "draws"
    inputs: dict[str, dict[str, Any]] = {}
    for feed in shown:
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
        stamp=build.stamp,
        begun_by_0_2=spec.read_by_0_2 is not None,
    )


def _hash(values: object) -> str:
    return digest(json.dumps(values, sort_keys=True).encode())


def save_plan(folder: str, plan: Plan) -> None:
    write_checked(storage.join(folder, PLAN), plan)


def load_plan(folder: str) -> Plan | None:
    """Load a folder's plan. Return None if it is missing, damaged, or of an unknown version."""
    values = read_checked(storage.join(folder, PLAN))
    if values is None or values.get("version") not in (RELEASED_VERSION, VERSION):
        return None
    values["files"] = [list(map(tuple, files)) for files in values["files"]]
    return Plan(**values)


def continuing(old: Plan | None, new: Plan) -> Plan:
    """Give `new` the key of the work that was done under `old`, if it can use that work."""
    return replace(new, key=old.key) if old and not _other_setting(old, new) else new


def difference(old: Plan, new: Plan, finished: bool) -> str | None:
    """Say why `new` cannot continue `old`, or return None if it can."""
    if why := _other_setting(old, new):
        return why
    if (old.tokens is None) != (new.tokens is None) or (new.tokens or 0) < (old.tokens or 0):
        return _was("--tokens", old.tokens, new.tokens)
    # Units that met no error are the same under `skip`, so a stopped build may take that advice.
    if old.on_error != new.on_error and (finished or old.on_error == "skip"):
        return _was("--on-error", old.on_error, new.on_error)
    compared = new.files[: len(old.files)] if old.version == RELEASED_VERSION else new.files
    for old_files, new_files in zip_longest(old.files, compared, fillvalue=()):
        before, now = [f[:2] for f in old_files], [f[:2] for f in new_files]
        if before != now:
            return _file_difference(dict(before), dict(now))
    return None


def _other_setting(old: Plan, new: Plan) -> str | None:
    """Name a setting that differs. One that a plan lacks counts as not given."""
    assumed = {"tool_template": new.settings.get("tool_template")}  # 0.2 had no use for it
    pairs = [("", assumed | old.settings, new.settings)]
    pairs += [(f" of {name}", old.inputs.get(name, {}), now) for name, now in new.inputs.items()]
    for of_what, before, now in pairs:
        for name in [*now, *before]:
            if before.get(name) != now.get(name) and (name in before or now[name]):
                called = _CALLED.get(name) or flag(name)
                return _was(called + of_what, before.get(name), now.get(name))
    return None


def _was(name: str, old: object, new: object) -> str:
    def shown(value: object) -> str:
        return "not given" if value in (None, []) else f"{value!r:.200}"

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

    Return the first real change, and the tasks whose records prove nothing either way because only
    a part of their file was ever hashed.
    """
    doubtful = []
    for index, feed in enumerate(build.feeds[: len(old.files)]):
        versions = zip(feed.files, old.files[index], strict=True)
        touched = {file.name for file, (_, _, version) in versions if file.version != version}
        unproven: set[str] = set()
        tasks = []
        for number, unit in enumerate(feed.units if touched else ()):
            if names := touched.intersection(unit.files):
                task = build.task(index, number)
                tasks.append((task, names))
                hashes = load_record(build, task).hashes
                if hashes is None or NOT_HASHED in (value for _, _, value in hashes):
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
