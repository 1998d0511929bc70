"""The exception types of each HTTP client, grouped by what they say about a request.

The clients share no base class, and most are optional. Only a client that has been imported can
have raised anything, so the others are left unimported.
"""

import http.client
import json
import ssl
import sys
from collections.abc import Iterator
from enum import Enum, auto
from importlib import import_module
from typing import Any


class Trouble(Enum):
    REDIRECT_LOOP = auto()
    INVALID_URL = auto()
    NOT_JSON = auto()
    UNREACHABLE = auto()
    STALLED = auto()
    INSECURE = auto()
    DROPPED = auto()
    NO_CREDENTIALS = auto()


_Types = dict[Trouble, tuple[type[BaseException], ...]]


def troubles(*errors: BaseException | None) -> set[Trouble]:
    """Return every kind of trouble that the types of `errors` stand for."""
    return {
        trouble
        for client in _imported_clients()
        for trouble, types in client.items()
        if any(isinstance(error, types) for error in errors)
    }


def _imported_clients() -> Iterator[_Types]:
    yield _standard_library()
    for name, types_of in _CLIENTS.items():
        if name in sys.modules:
            yield types_of(import_module(name))  # waits if a thread is importing it


def _standard_library() -> _Types:
    return {
        Trouble.INVALID_URL: (http.client.InvalidURL,),
        Trouble.NOT_JSON: (json.JSONDecodeError,),
        Trouble.UNREACHABLE: (ConnectionRefusedError,),
        Trouble.STALLED: (TimeoutError,),
        Trouble.INSECURE: (ssl.SSLError,),
        Trouble.DROPPED: (ConnectionError, http.client.IncompleteRead),
        Trouble.NO_CREDENTIALS: (PermissionError,),
    }


def _requests(errors: Any) -> _Types:
    return {
        Trouble.REDIRECT_LOOP: (errors.TooManyRedirects,),
        Trouble.INVALID_URL: (errors.InvalidURL, errors.InvalidSchema, errors.MissingSchema),
        Trouble.NOT_JSON: (errors.JSONDecodeError,),
        Trouble.UNREACHABLE: (errors.ConnectTimeout, errors.ProxyError),
        Trouble.STALLED: (errors.Timeout,),
        Trouble.DROPPED: (
            errors.ConnectionError,
            errors.ChunkedEncodingError,
            errors.ContentDecodingError,
            errors.InvalidHeader,
        ),
    }


def _urllib3(errors: Any) -> _Types:
    return {
        Trouble.INVALID_URL: (errors.LocationParseError,),
        Trouble.UNREACHABLE: (errors.ConnectTimeoutError, errors.ProxyError),
        Trouble.STALLED: (errors.TimeoutError,),
        Trouble.DROPPED: (
            errors.ProtocolError,
            errors.SSLError,
            errors.DecodeError,
            errors.InvalidHeader,
        ),
    }


def _httpx(errors: Any) -> _Types:
    return {
        Trouble.REDIRECT_LOOP: (errors.TooManyRedirects,),
        Trouble.INVALID_URL: (errors.InvalidURL, errors.UnsupportedProtocol),
        Trouble.UNREACHABLE: (errors.ConnectError, errors.ConnectTimeout, errors.ProxyError),
        Trouble.STALLED: (errors.TimeoutException,),
        Trouble.DROPPED: (errors.TransportError, errors.DecodingError),
    }


def _aiohttp(errors: Any) -> _Types:
    return {
        Trouble.REDIRECT_LOOP: (errors.TooManyRedirects,),
        Trouble.INVALID_URL: (errors.InvalidURL,),
        Trouble.UNREACHABLE: (errors.ClientConnectorError,),
        Trouble.DROPPED: (errors.ClientConnectionError, errors.ClientPayloadError),
    }


def _botocore(errors: Any) -> _Types:
    return {
        Trouble.UNREACHABLE: (
            errors.EndpointConnectionError,
            errors.ConnectTimeoutError,
            errors.ProxyConnectionError,
        ),
        Trouble.STALLED: (errors.ReadTimeoutError,),
        Trouble.DROPPED: (
            errors.ConnectionError,
            errors.HTTPClientError,
            errors.IncompleteReadError,
        ),
        Trouble.NO_CREDENTIALS: (
            errors.NoCredentialsError,
            errors.PartialCredentialsError,
            errors.CredentialRetrievalError,
            errors.UnknownCredentialError,
            errors.ProfileNotFound,
            errors.SSOError,
            errors.TokenRetrievalError,
        ),
    }


def _google_auth(errors: Any) -> _Types:
    return {
        Trouble.DROPPED: (errors.TransportError,),
        Trouble.NO_CREDENTIALS: (errors.DefaultCredentialsError, errors.RefreshError),
    }


# Each function is given the module that holds its client's exceptions.
_CLIENTS = {
    "requests.exceptions": _requests,
    "urllib3.exceptions": _urllib3,
    "httpx": _httpx,
    "httpx2": _httpx,  # the fork that huggingface_hub 2 uses
    "aiohttp": _aiohttp,
    "botocore.exceptions": _botocore,
    "google.auth.exceptions": _google_auth,
}
