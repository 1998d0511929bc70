import os
import shutil
import ssl
import subprocess
import sys

import numpy as np
import pytest

import tokenmill
from tests.support.hub import Hub
from tokenmill import StorageError, UsageError, storage
from tokenmill.tokenizer import load_tokenizer, tokenizer_files

VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    """An organisation's own certificate, and a server's that it signed."""
    if not shutil.which("openssl"):
        pytest.skip("openssl makes the certificates")
    folder = tmp_path_factory.mktemp("tls")
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    for options in (
        "-subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        "-subj /CN=server -keyout key.pem -out server.pem -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(f"{new} {options}".split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "key.pem")
    return str(folder / "ca.pem"), context


@pytest.fixture
def hub(authority, tmp_path, monkeypatch):
    for name in (*VARIABLES, "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    with Hub(tls=authority[1]) as server, server.client(tmp_path / "home"):
        yield server


@pytest.fixture
def built(tmp_path):
    np.save(tmp_path / "ids.npy", np.arange(640, dtype="<u2").reshape(10, 64))
    tokenmill.build(tokenmill.open_tokens(tmp_path / "ids.npy"), tmp_path / "built")
    return tmp_path / "built"


@pytest.fixture
def uses(hub, built, small_tokenizer):
    root = f"hf://datasets/org/d@{hub.add('org/d', {'a.bin': b'a'})}"
    hub.add("models/org/m", tokenizer_files(load_tokenizer(small_tokenizer)))
    return [
        lambda: storage.read_bytes(f"{root}/a.bin"),
        lambda: storage.list_files(f"{root}/*"),
        lambda: load_tokenizer("org/m"),
        lambda: tokenmill.push(built, "tester/pushed"),
    ]


@pytest.mark.parametrize("variable", VARIABLES)
def test_one_variable_serves_reads_tokenizers_and_pushes(hub, authority, uses, variable):
    os.environ[variable] = authority[0]  # `hub` puts the environment back
    before = dict(os.environ)
    assert all(use() for use in uses)
    assert "manifest.json" in hub.files("tester/pushed")
    assert dict(os.environ) == before


def test_an_unknown_certificate_is_refused_at_once_with_the_variable(uses):
    for use in uses:
        with pytest.raises(StorageError, match=r"Cannot trust.*set REQUESTS_CA_BUNDLE"):
            use()


def test_a_bundle_that_does_not_exist_is_named(uses, tmp_path):
    os.environ["REQUESTS_CA_BUNDLE"] = str(tmp_path / "absent.pem")
    for use in uses:
        with pytest.raises(UsageError, match=r"REQUESTS_CA_BUNDLE is .*absent\.pem"):
            use()


@pytest.mark.full
def test_the_xet_uploader_trusts_the_same_bundle(hub, authority, built):
    hub.use_xet(built)
    env = os.environ | {"REQUESTS_CA_BUNDLE": authority[0], "HF_HUB_DISABLE_XET": "0"}
    command = [sys.executable, "-m", "tokenmill", "push", built, "tester/pushed"]
    subprocess.run(command, env=env, check=True, timeout=120)
    assert any("xorb" in request.path for request in hub.requests)
    assert "manifest.json" in hub.files("tester/pushed")
