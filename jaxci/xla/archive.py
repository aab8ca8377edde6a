"""Computes the checksum of the XLA archive that Bazel will download for a commit."""

import hashlib
import re
import shutil
import ssl
import tarfile
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

import requests
import urllib3

from jaxci.errors import RemoteError
from jaxci.host.fetch import without_credentials
from jaxci.host.listener import notify
from jaxci.host.retry import retry

_PAUSES = (1, 4)
_TIMEOUT_SECONDS = 120
# A URL that fails with a ValueError is not tried again.
_ERRORS = (OSError, ValueError, EOFError, urllib3.exceptions.HTTPError, tarfile.TarError)


def archive_sha256(urls: Sequence[str], commit: str, scratch: Path) -> str:
    """Returns the SHA-256 of the first of `urls` that serves a complete archive of `commit`."""
    failures: dict[str, Exception] = {}

    def remaining() -> list[str]:
        return [url for url in urls if not isinstance(failures.get(url), ValueError)]

    def try_each() -> str | None:
        for url in remaining():
            notify(f"downloading {without_credentials(url)} for its checksum")
            try:
                return _checksum(_download(url, scratch), commit, url.endswith(".zip"))
            except _ERRORS as error:
                failures[url] = error
        return None

    if sha256 := retry(
        try_each,
        _PAUSES,
        lambda found: "the download failed" if not found and remaining() else None,
    ):
        return sha256
    # The query of a redirect can hold a token.
    reasons = "; ".join(f"{url}: " + re.sub(r"\?\S+", "", str(e)) for url, e in failures.items())
    raise RemoteError(
        f"Cannot download XLA {commit}: {without_credentials(reasons)}.",
        "Check the network, or give the archive's checksum with --sha256.",
    )


def _download(url: str, scratch: Path) -> Path:
    if url.startswith("file:"):
        return Path(unquote(urlsplit(url).path))
    trusted = ssl.get_default_verify_paths()  # A company's mirror needs the machine's authorities.
    with requests.get(
        url,
        headers={"Accept-Encoding": "identity"},
        stream=True,
        timeout=_TIMEOUT_SECONDS,
        verify=trusted.cafile or trusted.capath or True,
    ) as reply:
        if not reply.ok:
            kind = OSError if reply.status_code >= 500 or reply.status_code == 429 else ValueError
            raise kind(f"HTTP Error {reply.status_code}: {reply.reason}")
        with (scratch / "archive").open("wb") as file:
            shutil.copyfileobj(reply.raw, file)  # Raw, or requests might decompress it.
    return scratch / "archive"


def _checksum(archive: Path, commit: str, is_zip: bool) -> str:
    if not is_zip:
        # An error page or half a download has a checksum too.
        with tarfile.open(archive) as members:
            members.getmembers()
            if (found := members.pax_headers.get("comment", commit)) != commit:
                raise ValueError(f"it is an archive of {found}")
    with archive.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
