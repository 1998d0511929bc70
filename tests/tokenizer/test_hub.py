"""Tokenizers by name and by URL, from the loopback Hub."""

import json
import subprocess
import sys

import pytest

from tests.support import tokenizers as made
from tests.support.tokenizers import added, assemble
from tokenmill import StorageError, UsageError, storage
from tokenmill.tokenizer import load_tokenizer, tokenizer_files

LOAD = """
import json, sys
from tokenmill.tokenizer import Encoder, load_tokenizer
spec = load_tokenizer("org/name")
Encoder(spec)
heavy = [name for name in ("huggingface_hub", "transformers", "pandas") if name in sys.modules]
print(json.dumps([spec.identity, heavy]))
"""


@pytest.fixture(scope="module")
def specs():
    """The same tokenizer with two choices of EOS, which only its config tells apart."""
    first = assemble(made.greedy_bytes(), made.byte_level(), None, [added("<turn>", special=True)])
    return first, load_tokenizer(first, eos="<turn>")


def in_a_new_process():
    done = subprocess.run([sys.executable, "-c", LOAD], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_cached_tokenizer_loads_without_transformers_and_is_never_stale(hub, specs, monkeypatch):
    old, new = specs
    hub.add("models/org/name", tokenizer_files(old))
    assert in_a_new_process() == [old.identity, ["huggingface_hub"]]
    asked = len(hub.requests)
    assert in_a_new_process() == [old.identity, ["huggingface_hub"]]
    assert len(hub.requests) == asked + 1
    hub.add("models/org/name", tokenizer_files(new))
    assert in_a_new_process()[0] == new.identity
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    asked = len(hub.requests)
    assert in_a_new_process()[0] == new.identity
    assert len(hub.requests) == asked


def test_a_cache_that_lacks_the_config_does_not_decide_eos(hub, specs):
    from huggingface_hub import hf_hub_download

    hub.add("models/org/name", tokenizer_files(specs[1]))
    hf_hub_download("org/name", "tokenizer.json")
    assert in_a_new_process()[0] == specs[1].identity


def test_a_revision_can_be_pinned(hub, specs):
    commit = hub.add("models/org/name", tokenizer_files(specs[0]))
    hub.add("models/org/name", tokenizer_files(specs[1]))
    pinned = load_tokenizer(f"org/name@{commit}")
    assert (pinned.identity, pinned.name) == (specs[0].identity, f"org/name@{commit}")


def test_an_unknown_name_is_a_short_usage_error(hub):
    with pytest.raises(UsageError, match="'org/absent' is neither a local path nor on the Hub"):
        load_tokenizer("org/absent")


def test_a_config_that_the_server_fails_to_give_is_not_taken_for_absent(hub, specs):
    hub.add("models/org/name", tokenizer_files(specs[1]))
    hub.fail(400, "tokenizer_config.json", times=100)
    with pytest.raises(StorageError, match=r"Could not fetch tokenizer_config\.json"):
        load_tokenizer("org/name")


def test_a_remote_dataset_or_folder_gives_its_tokenizer(hub, specs):
    files = tokenizer_files(specs[1])
    hub.add("org/data", files)
    url = hub.serve(files)
    for location in ("hf://datasets/org/data", url, f"{url.rstrip('/')}/tokenizer.json"):
        assert load_tokenizer(location).identity == specs[1].identity


@pytest.mark.parametrize("token", ["", "stranger"])
def test_a_gated_tokenizer_shows_the_hubs_words_and_its_page(hub, specs, monkeypatch, token):
    hub.add("models/org/name", tokenizer_files(specs[0]), gated=True)
    monkeypatch.setenv("HF_TOKEN", token and hub.stranger)
    with pytest.raises(UsageError, match=rf"Access is restricted.*terms at {hub.url}/org/name,"):
        load_tokenizer("org/name")
    with storage.HubLogin(hub.token):
        assert load_tokenizer("org/name").identity == specs[0].identity


def test_a_download_outlasts_faults_and_a_cached_copy_outlasts_the_hub(hub, specs, caplog):
    hub.add("models/org/name", tokenizer_files(specs[1]))
    for fault in (503, 429, "hangup"):
        hub.fail(fault, "tokenizer")
    assert load_tokenizer("org/name").identity == specs[1].identity
    hub.fail("hangup", times=100)
    assert load_tokenizer("org/name").identity == specs[1].identity
    assert "does not answer" in caplog.text
