"""Run a build: decide what the output folder allows, do the missing units, and publish."""

import contextlib
import time
from dataclasses import replace

from tokenmill import storage
from tokenmill.building import folder, reserve
from tokenmill.building.build import Build
from tokenmill.building.dispatch import run_feeds, run_part
from tokenmill.building.executors import executor_for
from tokenmill.building.released_chats import confirm_conversations
from tokenmill.building.rereading import ChangedInputError, confirm_unchanged
from tokenmill.building.results import Outcome, make_manifest
from tokenmill.building.saved_plan import (
    RELEASED_VERSION,
    Plan,
    continuing,
    difference,
    forget,
    load_plan,
    make_plan,
    review_touched,
    save_plan,
)
from tokenmill.building.summary import BuildResult, summarise, summarise_part
from tokenmill.building.task import COPIES
from tokenmill.errors import DataError, TokenmillError, UsageError
from tokenmill.formats.manifest import WORK, Manifest
from tokenmill.formats.view import ROWS
from tokenmill.output.guard import refuse_inputs_inside
from tokenmill.parallel import cluster
from tokenmill.parallel.work import locked
from tokenmill.splits import TRAIN, TRAIN_ON_ALL
from tokenmill.storage.marker import is_incomplete


def resume_swap(out: str) -> bool:
    """Finish an interrupted swap. It comes before all else, since `out` may hold the tokenizer."""
    if not folder.is_swapping(out):
        return False
    with storage.lock(storage.join(out, WORK)):
        return folder.finish_swap(out)


def resumed_plan(out: str, overwrite: bool) -> Plan | None:
    """Load the plan of the work that a run continues, whose commits and types it must keep."""
    plan = load_plan(storage.join(out, folder.ASIDE)) if overwrite else load_plan(out)
    if plan is None and overwrite and is_incomplete(out):
        plan = load_plan(out)
    return plan


def run_build(build: Build, out: str, swapped: bool) -> BuildResult:
    """Build into `out`. If `swapped`, this command has just finished an earlier overwrite."""
    began, spec, feeds = time.monotonic(), build.spec, build.feeds
    refuse_inputs_inside(out, [*build.reads, *(f.url for feed in feeds for f in feed.files)])
    if (spec.ray or spec.part) and any(feed.in_memory for feed in feeds):
        raise UsageError("--ray and --part need files or a loader. Save the dataset as Parquet.")
    plan, work = make_plan(build), storage.join(out, WORK)
    with contextlib.ExitStack() as stack:
        if spec.ray:
            stack.enter_context(cluster.connect(spec.ray))
        stack.enter_context(locked(work, spec.part))
        if spec.ray:
            cluster.check_nodes(work, [feed.files[0].url for feed in feeds if feed.files])
        if spec.part:
            target = _choose_folder(build, plan, out, swapped)
            return summarise_part(out, _build_part(build, plan, target, *spec.part))
        target = _choose_folder(build, plan, out, folder.finish_swap(out) or swapped)
        manifest, outcomes = _build_or_replace(build, plan, out, target)
    return summarise(build, out, manifest, outcomes, time.monotonic() - began)


def _build_or_replace(
    build: Build, plan: Plan, out: str, target: str
) -> tuple[Manifest, list[Outcome]]:
    """Build in `target`, which is `out` or the place aside, and leave the dataset in `out`.

    If the work there proves to be from other input, `--overwrite` gives it up: first the work in
    `out` for any that lies aside, and then that for a fresh start.
    """
    try:
        built = _build_whole(build, plan, target)
    except ChangedInputError:
        if not build.spec.overwrite:
            raise
        if target == out:
            return _build_or_replace(build, plan, out, _aside(build, plan, out))
        folder.clear(target)
        built = _build_whole(build, plan, target)
    if target != out:
        folder.swap_in(out)
    return built


def _obstacle(build: Build, plan: Plan, target: str) -> str | None:
    """Say why the build cannot go on from what `target` holds, or make the folder ready."""
    if (old := load_plan(target)) is None:
        return "its work records are gone or damaged, or are from another release"
    finished = not is_incomplete(target)
    last = None if finished else folder.last_manifest(target)
    if last and old.tokens and last.options.get("tokens") == plan.tokens:
        old = replace(old, tokens=plan.tokens)  # an extension that failed can be given up
    if why := difference(old, plan, finished):
        return why
    build = replace(build, folder=target, key=old.key)
    why, doubtful = review_touched(build, old)
    if why is None and doubtful:
        folder.mark(target)
        forget(build, doubtful)
    return why


def _choose_folder(build: Build, plan: Plan, out: str, swapped: bool) -> str:
    # Listed first: a part that starts at the same moment claims the folder before it writes to it.
    names, overwrite = folder.sizes(out), build.spec.overwrite
    if ROWS in names:
        raise UsageError(f"{out} holds a view. Remove it, or choose another --out.")
    if not folder.is_claimed(out):
        folder.refuse_strangers(out, names, build.tokenizer_files)
        return out
    if not folder.has_work(names):
        if load_plan(out) is not None and _obstacle(build, plan, out):
            folder.release(out)
        return out
    # A finished dataset is rebuilt on request, even if nothing seems to differ.
    if overwrite and not swapped and not is_incomplete(out):
        return _aside(build, plan, out)
    if (why := _obstacle(build, plan, out)) is None:
        return out
    if not overwrite:
        raise UsageError(
            f"{out} holds {'an unfinished' if is_incomplete(out) else 'a'} dataset from another "
            f"command: {why}. Pass --overwrite to replace it, or choose another --out."
            + _if_named_apart(build, out)
        )
    return _aside(build, plan, out)


def _if_named_apart(build: Build, out: str) -> str:
    """Explain a likely cause: release 0.2 trained on files that are now held out by name."""
    is_old = (old := load_plan(out)) is not None and old.version == RELEASED_VERSION
    if is_old and any(TRAIN_ON_ALL in note for note in build.notes):
        return f" An older release built it, and may have trained on held-out files. {TRAIN_ON_ALL}"
    return ""


def _aside(build: Build, plan: Plan, out: str) -> str:
    aside = storage.join(out, folder.ASIDE)
    worked = folder.has_work(folder.sizes(aside))
    if (worked or load_plan(aside) is not None) and _obstacle(build, plan, aside):
        folder.clear(aside)
    return aside


def _build_whole(build: Build, plan: Plan, target: str) -> tuple[Manifest, list[Outcome]]:
    plan = continuing(old := load_plan(target), plan)
    build = replace(build, folder=target, key=plan.key)
    if old is not None:
        build = reserve.with_held_out(build)
        if manifest := _up_to_date(build, old, plan):
            return manifest, []
    try:
        folder.mark(target)
        save_plan(target, plan)
        if old is None:
            build = reserve.with_held_out(build, storing=True)
        with executor_for(build) as executor:
            outcomes = run_feeds(build, executor)
        manifest = make_manifest(build, outcomes)
        if not manifest.splits:
            raise DataError(_nothing_found(build, manifest))
        if TRAIN not in manifest.splits and COPIES in manifest.dropped:
            raise DataError(
                "Every training document is a copy of a held-out one, so none is left. Check the "
                f"inputs. {TRAIN_ON_ALL}"
            )
    except TokenmillError:
        if not folder.has_work(folder.sizes(target)):
            folder.release(target)
        raise
    reserve.publish_reserve(build, outcomes)
    folder.publish(target, manifest, build.tokenizer_files)
    return manifest, outcomes


def _build_part(build: Build, plan: Plan, target: str, part: int, parts: int) -> int:
    """Build one part's units, and return how many they are."""
    plan = continuing(old := load_plan(target), plan)
    build = reserve.with_held_out(replace(build, folder=target, key=plan.key))
    if _up_to_date(build, old, plan):
        return 0
    folder.mark(target)
    save_plan(target, plan)
    with executor_for(build) as executor:
        return run_part(build, executor, part, parts)


def _up_to_date(build: Build, old: Plan | None, plan: Plan) -> Manifest | None:
    """Return the manifest of the dataset in the build's folder, if that needs no more work."""
    target = build.folder
    if old is None:
        return None
    if old.version == RELEASED_VERSION:
        confirm_conversations(build)
    was_touched = old.stamp != plan.stamp
    manifest = None if is_incomplete(target) else folder.last_manifest(target)
    if (manifest or was_touched) and (doubtful := confirm_unchanged(build, was_touched)):
        folder.mark(target)
        forget(build, doubtful)
        return None
    if not manifest or old.tokens != plan.tokens:
        return None
    if not folder.is_whole(target, manifest, build.tokenizer_files):
        return None
    if old.version == RELEASED_VERSION:
        _adopt(build, manifest)
    elif not reserve.reserve_is_whole(build):
        return None
    if old != plan:
        save_plan(target, plan)  # the new mtimes
    return manifest


def _adopt(build: Build, manifest: Manifest) -> None:
    """Give a finished build of release 0.2 its reserve, and refuse it if it holds a leak."""
    with executor_for(missing := reserve.only_reserve(build)) as executor:
        reserve.publish_reserve(build, run_feeds(missing, executor))
    if build.held_out.identity:
        reserve.refuse_leaks(build, manifest)


def _nothing_found(build: Build, manifest: Manifest) -> str:
    names = [file.url for feed in build.feeds for file in feed.files] or ["the input"]
    where = names[0] + (f" and {len(names) - 1:,} more files" if len(names) > 1 else "")
    dropped = sum(manifest.dropped.get(kind, 0) for kind in ("empty", "null"))
    cause = f": all {dropped:,} are empty or null" if dropped else ""
    if filtered := manifest.dropped.get("filtered"):
        cause = f": the filters dropped {filtered:,} rows, which left none with text"
    cause = f": {manifest.losses[0].rstrip('.')}" if manifest.losses else cause
    return (
        f"There are no documents in {where}{cause}. Check the path, --text-field and any filters."
    )
