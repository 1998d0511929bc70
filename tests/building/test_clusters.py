import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import tokenmill
from tests.support import builds, chats, small_units
from tests.support.builds import inodes
from tests.support.gpt_u import write_gpt_u
from tests.support.kills import kill_when, published, start, wait_for
from tests.support.ray_cluster import ENV, Cluster
from tests.support.s3 import free_ports, s3_env
from tokenmill import DataError, UsageError, storage
from tokenmill.building.worker import Worker
from tokenmill.documents import limits

SMALL = {"program": small_units.PROGRAM}
REAL_BATCH_BYTES = limits.BATCH_BYTES


def test_a_task_that_runs_twice_even_at_once_does_no_harm(build, monkeypatch):
    whole, run = published(build("once", tokens=20_000)), Worker.run

    def twice(worker, task, watch):
        with ThreadPoolExecutor(2) as pool:
            first, second = pool.map(lambda _: run(Worker(worker.build), task), range(2))
        assert first.shards == second.shards == run(worker, task).shards
        return first

    monkeypatch.setattr(Worker, "run", twice)
    assert published(build(tokens=20_000)) == whole


@pytest.fixture(scope="module")
def head(s3_server):
    with mock.patch.dict(os.environ, ENV | s3_server):
        cluster = Cluster()
        yield cluster
        cluster.close()


@pytest.fixture
def cluster(head):
    if all(node.poll() is not None for node in head.nodes[1:]):
        head.add_node()
    return head


@pytest.fixture
def command(corpus, tok):
    builds.write_jsonl(corpus, builds.texts(2500))

    def words(out, *more, inputs=corpus):
        flags = ["--tokenizer", tok, "--val-ratio", 0.1, "--shard-tokens", 2500]
        return ["build", *([inputs] if inputs else []), "--out", out, *flags, *more]

    return words


def finish(words, status=0):
    process = start(*words, **SMALL)
    output, errors = process.communicate(timeout=600)
    assert (process.returncode, "Traceback" in errors) == (status, False), errors
    return output + errors


def in_bucket(url):
    files = [file for file in storage.list_files(url) if not file.name.startswith(".tokenmill/")]
    return {file.name: storage.read_bytes(file.url) for file in files}


@pytest.mark.full
def test_local_ray_and_job_array_builds_are_the_same_bytes(build, command, cluster, tmp_path):
    finish(command(tmp_path / "ray", "--ray", cluster.address))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda i: finish(command(tmp_path / "parts", "--part", f"{i}/3")), range(3)))
    finish(command(tmp_path / "parts"))
    assert published(tmp_path / "ray") == published(tmp_path / "parts") == published(build())


@pytest.mark.full
def test_a_mix_under_a_budget_is_the_same_on_ray(build, command, cluster, tmp_path, monkeypatch):
    # Ray's workers read batches of the real size, and drops are counted to the end of a batch.
    monkeypatch.setattr(limits, "BATCH_BYTES", REAL_BATCH_BYTES)
    mix = write_gpt_u(tmp_path / "gpt-u").folder
    flags = ["--recipe", "gpt-u", "--data-dir", mix, "--tokens", "90k", "--val-tokens", "4k"]
    finish(command(tmp_path / "ray", *flags, "--ray", cluster.address, inputs=None))
    local = build("local", None, recipe="gpt-u", data_dir=mix, tokens="90k", val_tokens="4k")
    assert published(tmp_path / "ray") == published(local)


@pytest.mark.full
@pytest.mark.parametrize("victim", ["worker node", "driver"])
def test_a_kill_midway_loses_no_finished_shard(build, command, cluster, tmp_path, victim):
    out = tmp_path / "ray"
    words = command(out, "--ray", cluster.address)
    driver = start(*words, **SMALL)
    assert wait_for(driver, lambda: len(list(out.glob("train/*/*/*.sum"))) > 30)
    if victim == "driver":
        driver.kill()
        driver.communicate()
    else:
        cluster.kill(cluster.nodes[-1])
    before = inodes(out)
    assert (out / "INCOMPLETE").exists()
    if victim == "driver":
        finish(words)
    else:
        cluster.add_node()
        assert (driver.communicate(timeout=600), driver.returncode)[1] == 0
    assert published(out) == published(build())
    assert len(before.items() - inodes(out).items()) <= 4  # two units in flight, two splits


@pytest.mark.full
def test_bad_data_on_a_worker_is_a_short_error(command, corpus, cluster, tmp_path):
    corpus.write_text(corpus.read_text() + "{broken\n")
    assert "line 2501" in finish(command(tmp_path / "o", "--ray", cluster.address), 1).replace(
        ",", ""
    )


@pytest.mark.full
def test_ray_builds_from_a_bucket_into_a_bucket(build, command, corpus, cluster, s3):
    builds.write_jsonl(corpus, builds.texts(300))
    storage.write_bytes(f"{s3}/in/corpus.jsonl", corpus.read_bytes())
    finish(command(f"{s3}/ray", "--ray", cluster.address, inputs=f"{s3}/in"))
    local = build("local", f"{s3}/in")
    assert in_bucket(f"{s3}/ray") == published(local)
    assert builds.stored(local) == builds.stored(build())
    assert (tokenmill.open_tokens(f"{s3}/ray")[:] == tokenmill.open_tokens(local)[:]).all()


@pytest.mark.full
def test_an_output_that_a_node_cannot_see_fails_at_the_start(command, cluster, tmp_path):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace, to hide a folder from one node")
    (hidden := tmp_path / "private").mkdir()
    hide = f'mount -t tmpfs none "{hidden}" && exec "$@"'
    node = cluster.add_node("unshare", "-rm", "sh", "-c", hide, "sh")
    try:
        errors = finish(command(hidden / "out", "--ray", cluster.address), 1)
    finally:
        cluster.kill(node)
    assert "cannot see the output folder" in errors
    assert not published(hidden)


@pytest.mark.full
def test_an_unreachable_cluster_or_bucket_fails_at_the_start(command, tmp_path):
    closed = f"127.0.0.1:{free_ports(1)[0]}"
    assert "Cannot reach a Ray cluster" in finish(command(tmp_path / "out", "--ray", closed), 1)
    assert not (tmp_path / "out").exists()
    with mock.patch.dict(os.environ, s3_env(f"http://{closed}")):
        assert "s3://bucket/out" in finish(command("s3://bucket/out"), 1)


@pytest.mark.full
@pytest.mark.parametrize("store", ["s3", "gcs"])
def test_a_bucket_resumes_extends_and_overwrites_as_a_folder_does(
    build, corpus, tok, request, store
):
    out = f"{request.getfixturevalue(store)}/out"
    flags = ["--tokenizer", tok, "--val-ratio", 0.1, "--shard-tokens", 2500, "--tokens", "20k"]
    words = ["build", corpus, "--out", out, *flags]
    assert kill_when(words, lambda: len(storage.list_files(f"{out}/train")) > 9, **SMALL)
    with pytest.raises(DataError, match="incomplete"):
        tokenmill.open_tokens(out)

    def rebuild(**options):
        tokenmill.build(corpus, out, tok, val_ratio=0.1, shard_tokens=2500, **options)
        return in_bucket(out)

    assert rebuild(tokens="20k") == published(build("a", tokens="20k"))
    assert rebuild(tokens="25k") == published(build("b", tokens="25k"))
    with pytest.raises(UsageError, match="--overwrite"):
        rebuild(tokens="9k")
    assert rebuild(tokens="9k", overwrite=True) == published(build("c", tokens="9k"))
    tokenmill.verify(out)


@pytest.mark.full
def test_ray_keeps_columns_and_masks_and_hashes_for_dedup(cluster, cli, tmp_path):
    chats.chat_tokenizer(chats.CHATML).save_pretrained(tmp_path / "tokenizer")
    rows = ({"messages": m, "n": n} for n, m in enumerate(chats.conversations(300) * 2))
    (path := tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = ["--messages", "messages", "--keep", "n", "--tokenizer", tmp_path / "tokenizer"]
    for home, where in {"here": [], "there": ["--ray", cluster.address]}.items():
        cli("build", path, *flags, "--out", tmp_path / home / "data", *where)
        said = cli("dedup", tmp_path / home / "data", "--out", tmp_path / home / "view", *where)
        assert "(duplicate)" in said.stdout
        assert cli("verify", tmp_path / home / "view", *where).stdout.startswith("ok")
    assert published(tmp_path / "here") == published(tmp_path / "there")


@pytest.mark.full
def test_ray_annotates_as_one_machine_does(cluster, cli, tmp_path):
    path = builds.write_jsonl(tmp_path / "a.jsonl", builds.texts(3000))
    data = tokenmill.build(path, tmp_path / "data", builds.train(tmp_path / "bpe")).path
    scorer = tokenmill.train_scorer(data, tmp_path / "scorer", label="text LIKE '0-1%'")
    (module := tmp_path / "theirs.py").write_text("def size(texts): return list(map(len, texts))")
    flags = ["--signals", "--scorer", f"s={scorer.path}", "--function", f"size={module}:size"]
    for home, where in {"here": [], "there": ["--ray", cluster.address]}.items():
        cli("annotate", data, *flags, "--out", tmp_path / home, *where)
    assert published(tmp_path / "here") == published(tmp_path / "there")
