"""Give every HTTP client the user's trusted certificates, though each reads its own variable."""

import contextlib
import os
from collections.abc import Iterator

from tokenmill.errors import UsageError

# `requests` reads the first two. The Hub's newer client, and its Xet uploader, read only the last.
_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")


def bundle() -> str | None:
    """Return the file or folder of certificates that the user chose, or None."""
    for name in _VARIABLES:
        if path := os.environ.get(name):
            if os.path.exists(path):
                return path
            if name != "SSL_CERT_FILE":  # which OpenSSL too passes over when it names nothing
                raise UsageError(f"{name} is {path}, which does not exist. Correct or unset it.")
    return None


def variables() -> dict[str, str]:
    """Return the environment variables to set, so that every client finds the bundle."""
    if (path := bundle()) is None:
        return {}
    wanted = {_VARIABLES[0]: path, "SSL_CERT_DIR" if os.path.isdir(path) else "SSL_CERT_FILE": path}
    return {name: path for name in wanted if os.environ.get(name) != path}


@contextlib.contextmanager
def exported() -> Iterator[None]:
    """Set those variables for a while. The Xet uploader, in Rust, can be told in no other way."""
    before = {name: os.environ.get(name) for name in variables()}
    os.environ.update(variables())
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
