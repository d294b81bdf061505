"""HTTP for every backend: retries, timeouts, redirects, and errors that name their cause and hold no secret."""

import os
import time
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

import msgspec
import requests
import tenacity
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from ..._model import limits
from ..._model.text import SECOND, clip, parse_duration, printable, show_duration
from .address import BackendError

T = TypeVar("T")
TIMEOUT_VARIABLE = "OTEL_FANOUT_SOURCE_TIMEOUT"
_DEFAULT_TIMEOUT = "30s"
_ATTEMPTS = 4
_ATTEMPTS_AFTER_A_TIMEOUT = 2
_ATTEMPTS_WHEN_TOLD_TO_WAIT = 10
_LONGEST_WAIT = 120
"""The longest wait before a retry, in seconds. A backend that asks for more is not retried."""
_REDIRECTS = 5
_TEMPORARY_STATUSES = (408, 429, 500, 502, 503, 504)
_backoff = tenacity.wait_exponential(multiplier=0.5) + tenacity.wait_random(0, 0.25)


class StatusError(BackendError):
    def __init__(self, message: str, status: int, body: bytes, retry_after: float | None) -> None:
        super().__init__(message)
        self.status, self.body, self.retry_after = status, body, retry_after


class UnreachableError(BackendError):
    pass


class TimedOutError(UnreachableError):
    pass


class AnswerTooLargeError(BackendError):
    pass


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """`Client` follows redirects itself, because requests would carry custom headers to another host."""


class Client:
    """Several threads can use it at once. Every request that it is given must be safe to repeat."""

    def __init__(self, server: str, headers: Mapping[str, str], credential_variables: str) -> None:
        self._server, self._credential_variables = server, credential_variables
        self._timeout = _read_timeout()
        self._secrets = sorted(set(_secrets_in(headers)), key=len, reverse=True)
        self._session = _Session()
        # Proxies and certificates are read from the environment once. A .netrc file must not replace the credentials.
        self._settings = self._session.merge_environment_settings(server, {}, True, None, None)
        self._session.trust_env = False
        self._session.headers.update({"user-agent": "otel-fanout", "accept": "application/json", **headers})
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=2 * limits.BACKEND_REQUESTS))

    def get(self, path: str, query: Mapping[str, Any] | None = None) -> bytes:
        """A parameter whose value is None is left out."""
        return self.send("GET", path, None, query)

    def find(self, path: str, query: Mapping[str, Any], absent: Sequence[bytes]) -> bytes | None:
        """Like `get`, but return None if the answer is an error that holds one of the texts in `absent`."""

        def attempt() -> bytes | None:
            try:
                return self._attempt(request)
            except StatusError as error:
                if any(text in error.body for text in absent):
                    return None
                raise

        request = self._prepare("GET", path, None, query)
        return _with_retries(attempt)

    def send(self, method: str, path: str, body: object, query: Mapping[str, Any] | None = None) -> bytes:
        request = self._prepare(method, path, body, query)
        return _with_retries(lambda: self._attempt(request))

    def _prepare(
        self, method: str, path: str, body: object, query: Mapping[str, Any] | None
    ) -> requests.PreparedRequest:
        try:
            return self._session.prepare_request(requests.Request(method, self._server + path, params=query, json=body))
        except requests.RequestException:
            raise BackendError("its address is no valid URL") from None

    def _attempt(self, request: requests.PreparedRequest) -> bytes:
        for _ in range(_REDIRECTS):
            response, body = self._exchange(request)
            if not response.is_redirect:
                if response.status_code >= 300:
                    raise self._status_error(response, body)
                return body
            request = request.copy()
            request.url = self._redirect_target(response)
        raise BackendError("it redirects in a circle; check the address")

    def _exchange(self, request: requests.PreparedRequest) -> tuple[requests.Response, bytes]:
        started = time.monotonic()
        try:
            with self._session.send(request, timeout=self._timeout, **self._settings) as response:
                return response, _read_body(response)
        except requests.exceptions.SSLError as error:
            raise BackendError(
                f"TLS failed ({self._cause_of(error)}); check the scheme, or name your CA's file in REQUESTS_CA_BUNDLE"
            ) from None
        except requests.RequestException as error:
            # A timeout in the middle of a body is not raised as one.
            if time.monotonic() - started < self._timeout:
                raise UnreachableError(f"the connection failed ({self._cause_of(error)})") from None
            waited = show_duration(self._timeout * SECOND)
            raise TimedOutError(f"it timed out after {waited}; if it is only slow, raise {TIMEOUT_VARIABLE}") from None

    def _redirect_target(self, response: requests.Response) -> str:
        try:
            target = urljoin(response.url, response.headers["location"])
        except ValueError:
            raise BackendError("it redirects to a malformed address") from None
        old, new = urlsplit(response.url), urlsplit(target)
        if new.netloc.lower() != old.netloc.lower() or new.scheme not in (old.scheme, "https"):
            place = self._excerpt(f"{new.scheme}://{new.netloc.rpartition('@')[2]}")
            raise BackendError(f"it redirects to another server, {place}; if that is the backend, give its address")
        return target

    def _status_error(self, response: requests.Response, body: bytes) -> StatusError:
        status, retry_after = response.status_code, _retry_after(response)
        message = f"it answered {status} to {response.request.method} {printable(urlsplit(response.url).path)}"
        if status in (401, 403):
            message += f", so the credentials are missing or wrong; check {self._credential_variables}"
        elif status == 429:
            message += ", so its rate limit is used up"
            if retry_after:
                message += f"; try again in {show_duration(retry_after * SECOND)}"
        elif body.strip() and not body.lstrip().startswith(b"<"):
            message += f": {self._excerpt(body.decode(errors='replace'))}"
        return StatusError(message, status, body, retry_after)

    def _cause_of(self, error: BaseException) -> str:
        while inner := error.__cause__ or error.__context__:
            error = inner
        return self._excerpt(getattr(error, "strerror", None) or str(error))

    def _excerpt(self, text: str) -> str:
        """A server's error may repeat the request's headers."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return printable(clip(" ".join(text.split()), 200))


def decode(answer: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(answer, type=shape, strict=False)
    except msgspec.DecodeError as error:
        raise unexpected_answer(answer, str(error)) from None


def unexpected_answer(answer: bytes, problem: str) -> BackendError:
    cause = "it is a web page" if answer.lstrip().startswith(b"<") else printable(clip(problem, 200))
    return BackendError(f"its answer is not what this backend's API gives ({cause}); check the address")


def _read_timeout() -> float:
    with suppress(ValueError):
        if nanos := parse_duration(os.environ.get(TIMEOUT_VARIABLE, "").strip() or _DEFAULT_TIMEOUT):
            return min(nanos / SECOND, 86_400)
    raise BackendError(f"{TIMEOUT_VARIABLE} must be a duration above zero, such as 30s or 2m")


def _secrets_in(headers: Mapping[str, str]) -> Iterator[str]:
    for value in headers.values():
        scheme, _, token = value.rpartition(" ")
        yield token
        if scheme.lower() == "basic":
            with suppress(ValueError):
                yield from filter(None, b64decode(token).decode().split(":", 1))


def _read_body(response: requests.Response) -> bytes:
    chunks, size = [], 0
    for chunk in response.iter_content(2**20):
        chunks.append(chunk)
        size += len(chunk)
        if size > limits.BACKEND_ANSWER_BYTES:
            raise AnswerTooLargeError(f"an answer is over the limit of {limits.BACKEND_ANSWER_BYTES >> 20} MiB")
    return b"".join(chunks)


def _retry_after(response: requests.Response) -> float | None:
    try:
        return Retry().parse_retry_after(response.headers.get("retry-after", ""))
    except InvalidHeader:
        return None


def _with_retries(attempt: Callable[[], T]) -> T:
    return tenacity.Retrying(retry=_is_worth_retrying, wait=_pause, reraise=True)(attempt)


def _error_of(state: tenacity.RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def _is_worth_retrying(state: tenacity.RetryCallState) -> bool:
    return state.attempt_number < _attempts_allowed(_error_of(state))


def _attempts_allowed(error: BaseException | None) -> int:
    if isinstance(error, UnreachableError):
        return _ATTEMPTS_AFTER_A_TIMEOUT if isinstance(error, TimedOutError) else _ATTEMPTS
    if not isinstance(error, StatusError) or error.status not in _TEMPORARY_STATUSES:
        return 1
    if error.retry_after is None:
        return _ATTEMPTS
    return _ATTEMPTS_WHEN_TOLD_TO_WAIT if error.retry_after <= _LONGEST_WAIT else 1


def _pause(state: tenacity.RetryCallState) -> float:
    error = _error_of(state)
    return error.retry_after if isinstance(error, StatusError) and error.retry_after else _backoff(state)
