"""One HTTP POST. The URL is a secret, so neither it nor the text of an exception is ever logged."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

lazy import httpx

_HEADERS = {"Content-Type": "application/json", "User-Agent": "streamrare"}
_MAX_REDIRECT_COUNT = 5
_METHOD_PRESERVING_REDIRECTS = (307, 308)


@dataclass(frozen=True, slots=True)
class DeliveryFailure:
    cause: str
    status: int | None = None
    retry_after_seconds: float = 0


def post_json(
    url: httpx.URL, body: bytes, timeout_seconds: float, get_time: Callable[[], float]
) -> DeliveryFailure | None:
    """POST `body` to `url`, and follow the redirects that keep the body and the encryption.

    Returns:
        None if the response has a 2xx status, else the failure.
    """
    try:
        with httpx.Client(headers=_HEADERS, timeout=timeout_seconds) as client:
            request = client.build_request("POST", url, content=body)
            for _ in range(1 + _MAX_REDIRECT_COUNT):
                # Streamed, so that the response body, which may be endless, is never read.
                with closing(client.send(request, stream=True)) as response:
                    redirect = response.next_request
                if redirect is None or response.status_code not in _METHOD_PRESERVING_REDIRECTS:
                    break
                if (request.url.scheme, redirect.url.scheme) == ("https", "http"):
                    break
                request = redirect
    except httpx.TimeoutException:
        return DeliveryFailure(f"no response within {timeout_seconds:g} s")
    except Exception as error:  # an invalid proxy or certificate setting must not end the thread either
        return DeliveryFailure(f"the connection failed ({_describe_error(error)})")
    if response.is_success:
        return None
    status = response.status_code
    return DeliveryFailure(
        f"it answered {status} {httpx.codes.get_reason_phrase(status)}",
        status,
        _parse_retry_after(response.headers.get("Retry-After", ""), get_time()),
    )


def _parse_retry_after(header: str, now: float) -> float:
    """Return the delay in seconds. The header holds seconds or a date."""
    if header.isdecimal():
        return float(header)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(header).timestamp() - now
    return 0


def _describe_error(error: BaseException) -> str:
    """Return the operating system's message if there is one, which never includes the URL's path."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, OSError) and cause.strerror:
            return cause.strerror
        cause = cause.__cause__ or cause.__context__
    return type(error).__name__
