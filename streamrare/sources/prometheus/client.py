"""Downloading an exporter's response, within limits of size and time."""

import asyncio
import base64
import contextlib
import io
import os
import re
import ssl
from pathlib import Path

import httpx

from streamrare.errors import InputError, RunError
from streamrare.sources.compression import MAGIC_BYTES, detect_compression, open_compressed

MAX_RESPONSE_BYTES = 256 << 20
"""After decompression."""
_VARIABLE_PREFIX = "STREAMRARE_PROMETHEUS_"
_HEADERS = {"Accept": "text/plain;version=0.0.4", "Accept-Encoding": "gzip", "User-Agent": "streamrare"}


class ScrapeError(RunError):
    """A scrape failed. The message is the cause, and holds no text from the response."""


def parse_prometheus_url(url: str) -> httpx.URL:
    """Return the HTTP URL for `prometheus://HOST:PORT/PATH`, or the HTTPS one for `prometheus+https://`.

    Raises:
        InputError: `url` is malformed, or holds credentials.
    """
    scheme, _, location = url.partition("://")
    with contextlib.suppress(httpx.InvalidURL, UnicodeError):
        target = httpx.URL(f"{'https' if scheme.lower().endswith('+https') else 'http'}://{location}")
        if target.userinfo:
            raise InputError(
                f"Give Prometheus credentials in {_VARIABLE_PREFIX}USERNAME and {_VARIABLE_PREFIX}PASSWORD."
            )
        if target.host and 0 < (target.port or 80) < 1 << 16:
            return target.copy_with(path="/metrics") if target.path == "/" else target
    raise InputError(
        "A Prometheus input is written prometheus://HOST:PORT/PATH or prometheus+https://HOST:PORT/PATH."
    )


def load_authorization() -> dict[str, str]:
    """Return the Authorization header that the environment gives, if any.

    Raises:
        InputError: The token is unreadable or malformed.
    """
    token = os.environ.get(f"{_VARIABLE_PREFIX}TOKEN", "")
    if path := os.environ.get(f"{_VARIABLE_PREFIX}TOKEN_FILE"):
        try:
            token = Path(path).read_text(errors="replace")
        except OSError as error:
            raise InputError(f"Cannot read the Prometheus token in {path}: {error.strerror}.") from None
    if token := token.strip():
        if not re.fullmatch(r"[!-~]+", token):
            raise InputError("The Prometheus token must be one word of printable ASCII.")
        return {"Authorization": f"Bearer {token}"}
    if username := os.environ.get(f"{_VARIABLE_PREFIX}USERNAME"):
        credentials = os.fsencode(f"{username}:{os.environ.get(f'{_VARIABLE_PREFIX}PASSWORD', '')}")
        return {"Authorization": f"Basic {base64.b64encode(credentials).decode()}"}
    return {}


def download_metrics(url: httpx.URL, timeout_seconds: float) -> io.BytesIO:
    """Return the decompressed body of a GET of `url`.

    Raises:
        ScrapeError: The request failed, took over `timeout_seconds`, or returned too much.
        InputError: The credentials or the compressed data are unusable.
    """
    try:
        # httpx's own timeouts apply to each read, so a slow response would never reach them.
        body = asyncio.run(asyncio.wait_for(_request_body(url), timeout_seconds))
    except TimeoutError:
        raise ScrapeError(f"no complete response within {timeout_seconds:g} seconds") from None
    except httpx.ProtocolError:
        raise ScrapeError("the response is incomplete or is not HTTP") from None
    except (httpx.HTTPError, OSError) as error:
        raise ScrapeError(str(error) or type(error).__name__) from None
    body.seek(0)
    compression = detect_compression(body.read(MAGIC_BYTES))
    body.seek(0)
    if compression is None:
        return body
    read_bytes, text = open_compressed(body, compression, "the response"), io.BytesIO()
    while block := read_bytes(MAX_RESPONSE_BYTES):
        _append_block(text, block)
    text.seek(0)
    return text


async def _request_body(url: httpx.URL) -> io.BytesIO:
    body = io.BytesIO()
    # The credentials are read for each scrape, since Kubernetes rotates token files.
    headers = _HEADERS | load_authorization()
    context = (
        ssl.create_default_context() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    )
    async with (
        httpx.AsyncClient(headers=headers, verify=context, timeout=None, trust_env=False) as client,
        client.stream("GET", url) as response,
    ):
        if response.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            raise ScrapeError(
                f"HTTP status {response.status_code}; set {_VARIABLE_PREFIX}TOKEN, "
                f"or {_VARIABLE_PREFIX}USERNAME and {_VARIABLE_PREFIX}PASSWORD"
            )
        if response.status_code != httpx.codes.OK:
            raise ScrapeError(f"HTTP status {response.status_code}")
        async for block in response.aiter_raw():
            _append_block(body, block)
    return body


def _append_block(body: io.BytesIO, block: bytes) -> None:
    if body.tell() + len(block) > MAX_RESPONSE_BYTES:
        raise ScrapeError(f"the response exceeds the limit of {MAX_RESPONSE_BYTES >> 20} MiB")
    body.write(block)
