"""Pushes through the real client to the stand-in: resuming, replacing, limits and failures."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

import huggingface_hub
import pytest

import tokenmill
from tests.support.hub_repos import commit_limit, refusal
from tests.support.published import REPO, build_mix, files_in, loader_rows, parquet_rows
from tokenmill import DataError, StorageError, UsageError
from tokenmill.publish import repo as repo_module

COMMIT = "POST .*/commit/"


def sent(hub):
    return hub.count("upload", "commit")


def commits(hub, name=REPO):
    return hub.repos[name].commits


def files_of_a_clean_push(hub, data, config):
    pushed = hub.repos.pop(REPO)
    tokenmill.push(data, REPO, config)
    clean, hub.repos[REPO] = hub.files(REPO), pushed
    return clean


def test_a_push_holds_the_built_files_and_a_second_one_sends_nothing(hub, mix):
    pushed = tokenmill.push(mix, REPO, "1k")
    assert pushed.url == f"hf://datasets/{REPO}@{commits(hub)[-1].oid}"
    local, remote = files_in(mix), hub.files(REPO)
    del local["README.md"]
    assert local.items() <= remote.items()
    assert (tokenmill.open_tokens(pushed)[:] == tokenmill.open_tokens(mix)[:]).all()
    before = sent(hub)
    again = tokenmill.push(mix, f"hf://datasets/{REPO}", ["1k", "1k"])
    assert (again.url, again.added, again.replaced, again.removed) == (pushed.url, [], [], [])
    assert sent(hub) == before


def test_the_manifest_and_card_land_last(hub, mix, small_commits):
    tokenmill.push(mix, REPO, "1k")
    _, *partial, last = commits(hub)
    assert len(partial) > 3 and {"manifest.json", "README.md"} <= set(last.added)
    for commit in partial:
        assert not {"manifest.json", "README.md"} & commit.files.keys()
        with pytest.raises(DataError, match="incomplete"):
            tokenmill.open_tokens(f"hf://datasets/{REPO}@{commit.oid}")


def test_no_commit_of_a_replacing_push_passes_for_a_mixed_dataset(
    hub, mix, other_mix, small_commits
):
    tokenmill.push(mix, REPO, "1k")
    first = len(commits(hub))
    pushed = tokenmill.push(other_mix, REPO, "1k")
    rows = {
        d: loader_rows("loaders/token_bin", "1k", "train", data_dir=d) for d in (mix, other_mix)
    }
    new = files_in(other_mix)
    del new["README.md"]
    whole = 0
    for commit in commits(hub)[first:]:
        files = hub.files(REPO, commit.oid)
        if "INCOMPLETE" in files:
            assert "manifest.json" not in files
            assert parquet_rows(files, "1k", "train") == rows[mix]
        else:
            whole += 1
            assert new.items() <= files.items()
            assert parquet_rows(files, "1k", "train") == rows[other_mix]
    assert 0 < whole < len(commits(hub)) - first
    assert pushed.removed and hub.files(REPO) == files_of_a_clean_push(hub, other_mix, "1k")


@pytest.mark.parametrize("landed", [0, 1, 3])
def test_an_interrupted_push_finishes_without_sending_a_committed_file_again(
    hub, mix, small_commits, landed
):
    hub.fail(403, COMMIT, skip=landed)
    with pytest.raises(StorageError, match="hf auth login"):
        tokenmill.push(mix, REPO, "1k")
    committed, count = set(hub.files(REPO)), len(commits(hub))
    tokenmill.push(mix, REPO, "1k")
    added = {name for commit in commits(hub)[count:] for name in commit.added}
    assert added & committed <= {".tokenmill-push.json"}
    uploads = [request.path for request in hub.requests if request.kind == "upload"]
    assert len(uploads) == len(set(uploads))
    assert hub.files(REPO) == files_of_a_clean_push(hub, mix, "1k")


def test_files_of_an_interrupted_push_are_removed_by_a_push_of_other_data(
    hub, mix, other_mix, small_commits
):
    hub.fail(403, COMMIT, skip=5)
    with pytest.raises(StorageError):
        tokenmill.push(mix, REPO, "1k")
    tokenmill.push(other_mix, REPO, "2k", prune=True)
    assert hub.files(REPO) == files_of_a_clean_push(hub, other_mix, "2k")


def test_a_push_killed_midway_finishes_on_a_rerun_and_leaves_no_scratch(hub, tmp_path, cli):
    data = build_mix(tmp_path, shard_tokens=2_000)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    arguments, env = ["push", data, REPO, "--config", "1k"], os.environ | {"TMPDIR": str(scratch)}

    def kill(request):
        process.kill()
        process.wait()

    hub.fail(kill, "PUT /lfs/", skip=45)
    process = subprocess.Popen([sys.executable, "-m", "tokenmill", *arguments], env=env)
    assert process.wait(200) == -signal.SIGKILL
    committed, count = set(hub.files(REPO)), len(commits(hub))
    assert "INCOMPLETE" in committed and len(committed) > 90 and any(scratch.iterdir())

    done = cli(*arguments, env=env)
    assert done.stdout == f"hf://datasets/{REPO}@{commits(hub)[-1].oid}\n"
    assert hub.token not in done.stderr and "%|" not in done.stderr
    added = {name for commit in commits(hub)[count:] for name in commit.added}
    assert added & committed == {".tokenmill-push.json"}
    assert hub.files(REPO) == files_of_a_clean_push(hub, data, "1k")
    assert not any(scratch.iterdir())


@pytest.mark.parametrize("fault", ["lose-reply", "hangup", 429, 503])
def test_a_commit_that_fails_or_loses_its_reply_lands_once(hub, mix, small_commits, fault):
    hub.fail(fault, COMMIT, times=99, rate=0.5)
    pushed = tokenmill.push(mix, REPO)
    assert any(request.fault for request in hub.requests)
    assert pushed.url.endswith(commits(hub)[-1].oid)
    added = [name for commit in commits(hub) for name in commit.added if name[0] != "."]
    assert len(added) == len(set(added))
    assert hub.files(REPO) == files_of_a_clean_push(hub, mix, None)


def test_a_lost_last_reply_that_ends_the_run_is_finished_by_sending_nothing(hub, mix, monkeypatch):
    monkeypatch.setenv("TOKENMILL_RETRY_SECONDS", "0")
    hub.fail("lose-reply", COMMIT)
    with pytest.raises(StorageError, match="Run the command again"):
        tokenmill.push(mix, REPO, "1k")
    before = sent(hub)
    assert tokenmill.push(mix, REPO, "1k").url.endswith(commits(hub)[-1].oid)
    assert sent(hub) == before


@pytest.mark.parametrize("route", ["repos/create", "validate-yaml", "GET /api", "lfs/objects"])
def test_every_call_survives_an_outage(hub, mix, route):
    hub.fail(503, route)
    hub.fail("hangup", route)
    tokenmill.push(mix, REPO)
    assert not any(fault.times for fault in hub.faults) and "manifest.json" in hub.files(REPO)


def test_a_commit_that_gets_no_answer_is_given_up_on(hub, mix, monkeypatch):
    monkeypatch.setenv("TOKENMILL_RETRY_SECONDS", "1")
    released = threading.Event()
    hub.fail(lambda _: released.wait(60), COMMIT)
    with pytest.raises(StorageError, match="Timeout"):
        tokenmill.push(mix, REPO)
    released.set()


def test_a_commit_that_is_told_to_wait_waits(hub, mix):
    hub.fail(429, COMMIT, wait=1)
    tokenmill.push(mix, REPO)
    refused, accepted = (request for request in hub.requests if request.kind == "commit")
    assert accepted.time - refused.time >= 1


@pytest.mark.parametrize(("words", "seconds"), [("about 1 hour", 3600), ("57 minutes", 3420)])
def test_the_commit_limit_is_waited_out_for_as_long_as_its_message_says(
    hub, mix, monkeypatch, caplog, words, seconds
):
    waits = []
    monkeypatch.setattr(repo_module, "time", mock.Mock(wraps=time, sleep=waits.append))
    hub.fail(commit_limit(words), COMMIT, times=2)
    tokenmill.push(mix, REPO)
    assert waits == [seconds] * 2 and "128 per hour" in caplog.text
    assert "manifest.json" in hub.files(REPO)

    hub.fail(commit_limit(words), COMMIT, times=99)
    with pytest.raises(StorageError, match=r"128 per hour.*it resumes"):
        tokenmill.push(mix, REPO, "1k")
    assert len(waits) == 5


def test_under_xet_a_refusal_has_the_hubs_message_and_an_outage_is_retried(hub, mix, cli):
    if huggingface_hub.__version__.startswith("0."):
        pytest.skip("this release asks a repo's `xetEnabled`, which the stand-in does not have")
    hub.use_xet(mix)
    env = {name: value for name, value in os.environ.items() if name != "HF_HUB_DISABLE_XET"}
    env |= {"HF_XET_CLIENT_RETRY_BASE_DELAY": "10ms", "HF_XET_CLIENT_RETRY_MAX_ATTEMPTS": "1"}
    hub.fail(refusal(403, "Storage limit reached"), "xet-write-token", times=2)
    refused = cli("push", mix, REPO, env=env, status=1)
    assert "403 (Storage limit reached)" in refused.stderr
    assert sum("xet-write-token" in request.path for request in hub.requests) == 2

    hub.fail(503, "xet-write-token", times=4)
    cli("push", mix, REPO, env=env)
    assert any("/xorb" in request.path for request in hub.requests)
    assert hub.files(REPO)["manifest.json"] == (mix / "manifest.json").read_bytes()


def test_commits_keep_under_the_hourly_limit(hub, mix, small_commits, monkeypatch):
    monkeypatch.setattr(repo_module, "COMMITS_AN_HOUR", 3)
    monkeypatch.setattr(repo_module, "_HOUR", 0.7)
    hub.limits.rates["commit"] = (3, 0.7)
    tokenmill.push(mix, REPO)
    assert {r.status for r in hub.requests if r.kind == "commit"} == {200} and len(commits(hub)) > 5


def test_someone_elses_commit_stops_the_push_and_survives_the_rerun(hub, mix, small_commits):
    hub.fail(lambda _: hub.add(REPO, hub.files(REPO) | {"README.md": "Mine.\n"}), COMMIT, skip=2)
    with pytest.raises(StorageError, match="someone else has committed"):
        tokenmill.push(mix, REPO)
    tokenmill.push(mix, REPO)
    assert b"Mine." in hub.files(REPO)["README.md"] and "INCOMPLETE" not in hub.files(REPO)


def test_scratch_is_bounded_whatever_the_size_of_the_parquet(hub, mix, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr("tokenmill.publish.parquet.FILE_BYTES", 100_000)
    monkeypatch.setattr(repo_module, "SCRATCH_BYTES", 30_000)
    used = []
    hub.fail(
        lambda _: used.append(sum(map(len, files_in(tmp_path).values()))),
        "PUT|preupload",
        times=1e9,
    )
    tokenmill.push(mix, REPO, ["512", "1k", "2k"])
    sizes = [len(data) for name, data in hub.files(REPO).items() if name.endswith(".parquet")]
    assert 0 < max(used) <= 30_000 + max(sizes) < sum(sizes) / 5


def test_a_folder_past_the_hubs_limit_is_spread_out(hub, mix, monkeypatch):
    monkeypatch.setattr("tokenmill.publish.shards.FOLDER_ENTRIES", 9)
    pushed = tokenmill.push(mix, REPO)
    shards = [name for name in hub.files(REPO) if name.endswith(".bin")]
    assert all(name.endswith("-00000.bin") for name in shards)
    local, remote = (tokenmill.TokenStream(data, 64, 4) for data in (mix, pushed.url))
    remote.load_state_dict(local.state_dict())
    assert (remote[3]["input_ids"] == local[3]["input_ids"]).all()


def test_a_dry_run_lists_the_changes_and_makes_none(hub, mix, other_mix, capsys):
    from tokenmill.cli.push import push as command

    planned = tokenmill.push(mix, REPO, "1k", dry_run=True)
    assert REPO not in hub.repos and planned.url == f"hf://datasets/{REPO}"
    assert planned.added == tokenmill.push(mix, REPO, "1k").added
    before, old = sent(hub), hub.files(REPO)
    command([str(other_mix), REPO, "--config", "2k", "--prune", "--dry-run"], standalone_mode=False)
    assert sent(hub) == before
    listed = re.findall(r"^(add|replace|remove) +(\S+)$", capsys.readouterr().out, re.MULTILINE)
    tokenmill.push(other_mix, REPO, "2k", prune=True)
    new = hub.files(REPO)
    assert set(listed) == {
        ("add" if name not in old else "replace" if name in new else "remove", name)
        for name in old.keys() | new.keys()
        if old.get(name) != new.get(name) and name != ".tokenmill-push.json"
    }


@pytest.mark.parametrize("options", [{}, {"private": True}, {"public": True}])
def test_a_repository_is_public_only_on_request_and_never_changes(hub, mix, options):
    public = "public" in options
    assert tokenmill.push(mix, "new", **options).url.startswith("hf://datasets/tester/new@")
    assert hub.repos["tester/new"].private != public
    hub.add(REPO, {}, private=public)
    with pytest.raises(UsageError, match=f"is {'private' if public else 'public'}.*--public"):
        tokenmill.push(mix, REPO, **options)
    assert hub.files(REPO) == {} and hub.repos[REPO].private == public


@pytest.mark.parametrize("token", ["", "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", "hf_Wrong"])
def test_without_the_right_to_write_it_says_how_to_log_in(hub, mix, monkeypatch, token):
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(StorageError, match="hf auth login") as caught:
        tokenmill.push(mix, REPO)
    assert "hf_" not in str(caught.value) and not hub.repos


def test_damaged_or_unfinished_data_is_refused_before_anything_is_sent(hub, mix, tmp_path):
    copy = Path(shutil.copytree(mix, tmp_path / "copy"))
    shard = max(copy.rglob("*.bin"))
    shard.write_bytes(b"\x01\x01" + shard.read_bytes()[2:])
    with pytest.raises(DataError, match=f"{shard.name} fails its checksum"):
        tokenmill.push(copy, REPO)
    (copy / "INCOMPLETE").touch()
    with pytest.raises(DataError, match="incomplete"):
        tokenmill.push(copy, REPO)
    assert not hub.repos


@pytest.mark.parametrize(
    ("repo_id", "options", "message"),
    [
        ("a/b/c", {}, "OWNER/NAME"),
        (REPO, {"config": "16q"}, "no config '16q'"),
        (REPO, {"config": "1024k"}, "smaller context"),
        (REPO, {"config": "1k", "columns": "torch"}, "--columns"),
        (REPO, {"columns": "hf"}, "--config"),
        (REPO, {"data_dir": "."}, "for a loader"),
        (REPO, {"source": "books"}, "are: code, web"),
    ],
)
def test_wrong_arguments_create_no_repository(hub, mix, repo_id, options, message):
    with pytest.raises(UsageError, match=message):
        tokenmill.push(mix, repo_id, **options)
    assert not hub.repos


@pytest.mark.parametrize("split", [None, "val", "validation"])
def test_a_validation_file_is_never_published_as_training_data(hub, mix, tmp_path, split):
    tokenmill.export(mix, "raw", tmp_path / "val.bin", split="validation")
    tokenmill.push(tmp_path / "val.bin", REPO, split=split, dtype="uint16", eos_id=256)
    assert {name.split("/")[0] for name in hub.files(REPO) if ".bin" in name} == {"validation"}
