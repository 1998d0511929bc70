"""The plan of a build, saved beside its work, and what a rerun may and may not change."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tokenmill import storage
from tokenmill.formats.manifest import WORK
from tokenmill.materialize.feed import Feed
from tokenmill.materialize.job import Job, Task
from tokenmill.materialize.records import load_record, read_checked, record_path, write_checked
from tokenmill.materialize.replay import confirm_unchanged
from tokenmill.materialize.schedule import task_for
from tokenmill.storage.checksums import digest

PLAN = f"{WORK}/plan.json"
BOS = "the BOS id"  # a saved plan may lack it, and must then still resume


@dataclass(frozen=True)
class Plan:
    settings: dict[str, Any]  # by the name that a person knows each by
    files: dict[str, list[tuple[str, int, str]]]  # name, size and mtime or ETag, for each feed
    lanes: list[str]  # the folders that it may write shards in
    tokens: int | None = None
    skip_errors: bool = False
    revisions: dict[str, str] = field(default_factory=dict)

    @property
    def key(self) -> str:
        keyed = {name: value for name, value in self.settings.items() if name != BOS}
        return digest(json.dumps(keyed, sort_keys=True).encode())


def make_plan(feeds: Sequence[Feed], settings: dict[str, Any], tokens: int | None) -> Plan:
    settings = settings | {"the list of sources": [feed.name for feed in feeds]}
    for feed in feeds:
        for name, value in feed.settings.items():
            if name != "on_error":
                settings[f"--{name.replace('_', '-')} of {feed.origin.name}"] = value
        settings[f"the version of {feed.origin.name}"] = feed.origin.revision
    return Plan(
        settings=json.loads(json.dumps(settings)),
        files={feed.name: [(f.name, f.size, f.version) for f in feed.files] for feed in feeds},
        lanes=[str(lane) for feed in feeds for lane in feed.caps],
        tokens=tokens,
        skip_errors=any(feed.settings.get("on_error") == "skip" for feed in feeds),
        revisions={repo: commit for feed in feeds for repo, commit in feed.revisions.items()},
    )


def save_plan(folder: str, plan: Plan) -> None:
    write_checked(storage.join(folder, PLAN), plan)


def load_plan(folder: str) -> Plan | None:
    values = read_checked(storage.join(folder, PLAN))
    if values is None or values.keys() != Plan.__dataclass_fields__.keys():  # another release's
        return None
    values["files"] = {key: list(map(tuple, files)) for key, files in values["files"].items()}
    return Plan(**values)


def difference(old: Plan, new: Plan, finished: bool) -> str | None:
    """Why `new` cannot continue `old`, if it cannot."""
    for name in [*new.settings, *old.settings]:
        if name == BOS and not (BOS in old.settings and BOS in new.settings):
            continue
        if old.settings.get(name) != new.settings.get(name):
            return _was(name, old.settings.get(name), new.settings.get(name))
    if (old.tokens is None) != (new.tokens is None) or (new.tokens or 0) < (old.tokens or 0):
        return _was("--tokens", old.tokens, new.tokens)
    # Units that met no error are the same under `skip`, so a stopped build may take that advice.
    if old.skip_errors != new.skip_errors and (finished or old.skip_errors):
        return _was("--on-error", *(["fail", "skip"][:: 1 if new.skip_errors else -1]))
    for feed, files in new.files.items():
        before, now = [f[:2] for f in old.files[feed]], [f[:2] for f in files]
        if before != now:
            return _file_difference(dict(before), dict(now))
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


def review_touched(job: Job, old: Plan, feeds: Sequence[Feed]) -> tuple[str | None, list[Task]]:
    """Look into the files whose mtime or ETag is new, since a mere copy changes it.

    Gives the first real change, and the tasks whose records prove nothing either way because only
    a part of their file was ever hashed.
    """
    doubtful = []
    for index, feed in enumerate(feeds):
        versions = zip(feed.files, old.files[feed.name], strict=True)
        touched = {file.name for file, (_, _, version) in versions if file.version != version}
        unproven: set[str] = set()
        tasks = []
        for number, unit in enumerate(feed.units if touched else ()):
            if names := touched.intersection(unit.files):
                task = task_for(feeds, index, number, dict(feed.caps))
                tasks.append((task, names))
                if (hashes := load_record(job, task).hashes) is None:
                    unproven |= names
                    continue
                for before, now in zip(hashes, unit.hashes(), strict=True):
                    if before != now:
                        return f"the content of the input {now.name} has changed", []
        doubtful += [task for task, names in tasks if names & unproven]
    return None, doubtful


def forget(job: Job, tasks: Sequence[Task]) -> None:
    for task in tasks:
        storage.remove(record_path(job, task))


def confirm_objects(job: Job, feeds: Sequence[Feed]) -> None:
    """A Python object has no size or mtime to compare, so it is read again."""
    for index, feed in enumerate(feeds):
        for number in range(len(feed.units) if feed.in_memory else 0):
            task = task_for(feeds, index, number, dict(feed.caps))
            if (record := load_record(job, task)).hashes is not None:
                confirm_unchanged(task, record)
