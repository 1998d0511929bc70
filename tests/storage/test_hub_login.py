import gc
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tokenmill import StorageError, UsageError, storage


def test_a_token_reaches_later_reads_of_its_repos_only(hub, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    url = f"hf://datasets/o/a@{hub.add('o/a', {'f': 'a'}, private=True)}/f"
    hub.add("o/b", {"f": "b"}, private=True)
    with storage.HubLogin(hub.token) as login:
        storage.pin(url)
    with ThreadPoolExecutor(1) as threads:
        assert threads.submit(storage.read_bytes, url).result() == b"a"
    with pytest.raises(StorageError, match="private"):
        storage.read_bytes("hf://datasets/o/b/f")

    code = "import pickle, sys; from tokenmill import storage; kept = pickle.load(sys.stdin.buffer)"
    command = [sys.executable, "-c", f"{code}; assert storage.read_bytes({url!r}) == b'a'"]
    subprocess.run(command, input=pickle.dumps(login), check=True)

    del login
    gc.collect()
    with pytest.raises(StorageError, match="private"):
        storage.read_bytes(url)


def test_false_sends_no_token(hub):
    hub.add("o/a", {"f": "a"})
    with storage.HubLogin(False):
        assert storage.read_bytes("hf://datasets/o/a/f") == b"a"
    assert {request.token for request in hub.requests} == {None}


@pytest.mark.parametrize("token", ["", "hf_a\nb", 3])
def test_what_cannot_be_a_token_is_refused(token):
    with pytest.raises(UsageError, match="token must be"):
        storage.HubLogin(token)
