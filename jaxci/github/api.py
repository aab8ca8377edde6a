"""The few calls of GitHub's REST API that jaxci makes."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import requests

from jaxci.errors import RemoteError, UsageError
from jaxci.host.retry import retry
from jaxci.text import shorten

_PAUSES = (1, 3, 10)
_LONGEST_WAIT = 300
_TIMEOUT_SECONDS = 60
_MAX_PAGES = 100


class ApiError(RemoteError):
    def __init__(self, status: int, problem: str, advice: str) -> None:
        super().__init__(problem, advice)
        self.status = status


class _Failure(NamedTuple):
    status: int  # 0 if there was no response.
    reason: str
    retry_after: float | None  # Seconds, if a rate limit was hit.

    def if_transient(self, method: str) -> str | None:
        if self.retry_after is not None:
            transient = self.retry_after <= _LONGEST_WAIT
        else:  # A POST that failed on the way may have had its effect.
            transient = method != "POST" and not 0 < self.status < 500
        return f"GitHub answered {self.status or self.reason}" if transient else None


class Api:
    def __init__(self, environment: Mapping[str, str]) -> None:
        repository, token = (environment.get(n) for n in ("GITHUB_REPOSITORY", "GITHUB_TOKEN"))
        if not repository or not token:
            raise UsageError(
                "This needs GITHUB_REPOSITORY and GITHUB_TOKEN.",
                "In a workflow, give the step `env: GITHUB_TOKEN: ${{ github.token }}`.",
            )
        self._origin = environment.get("GITHUB_API_URL", "https://api.github.com").rstrip("/")
        self._base = f"{self._origin}/repos/{repository}"
        self._token = token.strip()
        self._session = requests.Session()
        self._session.headers["Accept"] = "application/vnd.github+json"
        self._session.headers["X-GitHub-Api-Version"] = "2022-11-28"

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Adds the token. requests removes it again on a redirect to another host."""
        if (request.url or "").startswith(f"{self._origin}/"):
            request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def call(self, method: str, path: str, body: object = None) -> Any:
        return _json(self._send(method, self._base + path, json=body))

    def pages(self, path: str, key: str | None = None, **query: str) -> Iterator[Any]:
        response = self._send("GET", self._base + path, params={**query, "per_page": "100"})
        for _ in range(_MAX_PAGES):
            yield from _json(response)[key] if key else _json(response)
            if "next" not in response.links:
                return
            response = self._send("GET", response.links["next"]["url"])
        raise RemoteError(
            f"GitHub lists over {_MAX_PAGES} pages for {path}.", "Delete old entries."
        )

    def download(self, path: str, destination: Path) -> None:
        try:
            with (
                self._send("GET", self._base + path, stream=True) as reply,
                destination.open("wb") as file,
            ):
                file.writelines(reply.iter_content(1 << 20))
        except requests.RequestException as error:
            raise RemoteError(
                f"A download broke off ({type(error).__name__}).", "Run it again."
            ) from None

    def _send(self, method: str, url: str, **options: Any) -> requests.Response:
        def attempt() -> requests.Response | _Failure:
            try:
                reply = self._session.request(
                    method, url, auth=self._sign, timeout=_TIMEOUT_SECONDS, **options
                )
            except requests.RequestException as error:  # Its text can hold a signed URL.
                return _Failure(0, type(error).__name__, None)
            if reply.ok:
                return reply
            return _Failure(reply.status_code, _message(reply), _rate_limit(reply))

        result = retry(
            attempt,
            _PAUSES,
            lambda result: result.if_transient(method) if isinstance(result, _Failure) else None,
            lambda result: result.retry_after if isinstance(result, _Failure) else None,
        )
        if not isinstance(result, _Failure):
            return result
        status, reason, retry_after = result
        advice = "Run the job again later."
        if status in (401, 403, 404) and retry_after is None:
            advice = "Check the token and the job's `permissions`."
        what = f"{method} {url.removeprefix(self._origin).partition('?')[0]}"
        raise ApiError(status, f"GitHub refused {what}: {status or ''} {reason}.", advice)


def _rate_limit(response: requests.Response) -> float | None:
    """Returns the seconds to wait if the request hit a rate limit, else None."""
    headers = response.headers
    if response.status_code not in (403, 429):
        return None
    if headers.get("Retry-After", "").isdigit():
        return float(headers["Retry-After"])
    if (
        headers.get("X-RateLimit-Remaining") == "0"
        and headers.get("X-RateLimit-Reset", "").isdigit()
    ):
        return max(1.0, int(headers["X-RateLimit-Reset"]) - time.time())
    return 60.0 if response.status_code == 429 or "rate limit" in _message(response) else None


def _message(response: requests.Response) -> str:
    try:
        return shorten(str(response.json()["message"]), 300)
    except (ValueError, KeyError, TypeError):
        return str(response.reason)


def _json(response: requests.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise RemoteError(
            "GitHub's answer is not JSON.", "Check GITHUB_API_URL and any proxy."
        ) from None
