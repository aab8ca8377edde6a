"""The few calls of GitHub's REST API that jaxci makes."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import requests

from jaxci.errors import RemoteError, UsageError
from jaxci.host.listener import notify
from jaxci.text import shorten

_PAUSES = (1, 3, 10)
_LONGEST_WAIT = 300
_SECONDS = 60
_MAX_PAGES = 100


class ApiError(RemoteError):
    def __init__(self, status: int, problem: str, advice: str) -> None:
        super().__init__(problem, advice)
        self.status = status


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
        """requests takes this header off again when a redirect leads to another host."""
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
        what = f"{method} {url.removeprefix(self._origin).partition('?')[0]}"
        for pause in (*_PAUSES, None):
            try:
                response = self._session.request(
                    method, url, auth=self._sign, timeout=_SECONDS, **options
                )
            except requests.RequestException as error:  # Its text can hold a signed URL.
                status, reason, limit = 0, type(error).__name__, None
            else:
                if response.ok:
                    return response
                status, reason, limit = (
                    response.status_code,
                    _message(response),
                    _rate_limit(response),
                )
            # A POST that failed on the way may have had its effect.
            passing = limit is not None or (method != "POST" and not 0 < status < 500)
            wait = pause if limit is None else limit
            if not passing or pause is None or wait is None or wait > _LONGEST_WAIT:
                break
            notify(f"GitHub answered {status or reason}; trying again in {wait:.0f} s")
            time.sleep(wait)
        denied = status in (401, 403, 404) and limit is None
        advice = (
            "Check the token and the job's `permissions`." if denied else "Run the job again later."
        )
        raise ApiError(status, f"GitHub refused {what}: {status or ''} {reason}.", advice)


def _rate_limit(response: requests.Response) -> float | None:
    """The seconds to wait, if that is why it was refused."""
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
