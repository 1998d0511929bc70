"""A built dataset gives the same tokens from any server, through faults, or else an error."""

import itertools
import shutil

import numpy as np
import pytest

import tokenmill
from tests.support.token_files import documents, write_megatron
from tokenmill import DataError, storage
from tokenmill.formats.manifest import read_manifest

BUCKETS = [pytest.param(kind, marks=pytest.mark.full) for kind in ("s3", "gcs")]


@pytest.fixture(params=["hub", "web", *BUCKETS])
def publish(request):
    """A function from a local folder to the URL of its copy."""
    server = request.getfixturevalue("hub" if request.param == "web" else request.param)

    def copy(folder):
        if request.param == "web":
            server.indexes = not (folder / "manifest.json").exists()  # which needs no listing
            return server.serve(folder, "my data")
        if request.param == "hub":
            server.add("org/d", folder)
            return "hf://datasets/org/d"
        for file in storage.list_files(folder):
            storage.write_bytes(storage.join(server, file.name), storage.read_bytes(file.url))
        return server

    if request.param in ("hub", "web"):
        server.chaos(0.1)
    return copy


@pytest.fixture
def copied(two_sources, tmp_path):
    return shutil.copytree(two_sources, tmp_path / "copy")


def batches(location, **options):
    stream = tokenmill.TokenStream(location, 64, 8, seed=3, **options)
    return [batch["targets"].tolist() for batch in itertools.islice(stream, 20)]


def test_every_reader_gives_what_it_gives_locally(publish, two_sources, load):
    url = publish(two_sources)
    for split in ("train", "validation"):
        remote, local = (tokenmill.open_tokens(path, split) for path in (url, two_sources))
        assert np.array_equal(remote[:], local[:])
        last = local.num_documents - 1
        assert np.array_equal(remote.document(last), local.document(last))
    for options in ({"shuffle": "blocks"}, {"shuffle": True, "packing": "best-fit"}):
        assert batches(url, **options) == batches(two_sources, **options)
    remote, local = (
        list(load("loaders/token_bin", "512", data_dir=str(path), split="train", streaming=True))
        for path in (url, two_sources)
    )
    assert remote == local and len(local) > 10


def test_another_tools_files_are_read_too(publish, tmp_path):
    docs = documents(200)
    write_megatron(tmp_path / "pair" / "web", docs)
    tokens = tokenmill.open_tokens(storage.join(publish(tmp_path / "pair"), "web.bin"))
    assert [tokens.document(i).tolist() for i in range(tokens.num_documents)] == docs


@pytest.mark.parametrize("suffix", ["bin", "idx", "sum"])
def test_a_flipped_bit_on_the_server_is_never_served(publish, copied, suffix):
    path = min(copied.glob(f"train/*/*/*.{suffix}"))
    path.write_bytes(path.read_bytes()[:-1] + bytes([path.read_bytes()[-1] ^ 1]))
    tokens = tokenmill.open_tokens(publish(copied))
    with pytest.raises(DataError, match=f"{path.name}.*checksum"):
        tokens.document(0)


def test_an_unfinished_dataset_is_refused(publish, copied):
    (copied / "INCOMPLETE").write_text("unfinished")
    with pytest.raises(DataError, match="incomplete"):
        tokenmill.open_tokens(publish(copied))


def test_a_manifest_whose_paths_leave_the_dataset_is_refused(hub, copied):
    manifest = read_manifest(str(copied))
    shards = manifest.splits["train"]["web"].shards
    shards[0] = shards[0]._replace(path="../other/" + shards[0].path)
    (copied / "manifest.json").write_bytes(manifest.to_bytes())
    with pytest.raises(DataError, match=r"\.\./other"):
        tokenmill.open_tokens(hub.serve(copied))[:]
    assert not any("other" in request.path for request in hub.requests)


def test_a_folders_signature_goes_with_every_request(hub, two_sources):
    assert batches(hub.serve(two_sources) + "?sig=abc") == batches(two_sources)
    assert {request.query["sig"][0] for request in hub.requests} == {"abc"}
