"""The checksum of the archive that Bazel will download for a commit."""

import hashlib
import http.client
import shutil
import tarfile
import time
import urllib.error
import urllib.request
from collections.abc import Sequence
from pathlib import Path

from jaxci.errors import RemoteError
from jaxci.host.fetch import without_credentials
from jaxci.host.listener import notify

_PAUSES = (0, 1, 4)
_SILENT_SECONDS = 120


def archive_sha256(urls: Sequence[str], commit: str, scratch: Path) -> str:
    """Of the first of `urls` that delivers a whole archive of that commit."""
    archive = scratch / "archive"
    failures: dict[str, Exception] = {}
    for pause in _PAUSES:
        for url in [url for url in urls if not _is_final(failures.get(url))]:
            time.sleep(pause)
            notify(f"downloading {without_credentials(url)} for its checksum")
            try:
                return _download(url, commit, archive)
            except (
                OSError,
                ValueError,
                EOFError,
                http.client.HTTPException,
                tarfile.TarError,
            ) as e:
                failures[url] = e
    reasons = "; ".join(f"{url}: {error}" for url, error in failures.items())
    raise RemoteError(
        f"Cannot download XLA {commit}: {without_credentials(reasons)}.",
        "Check the network, or give the archive's checksum with --sha256.",
    )


def _is_final(error: Exception | None) -> bool:
    if isinstance(error, urllib.error.HTTPError):
        return error.code < 500 and error.code != 429
    return isinstance(error, ValueError)


def _download(url: str, commit: str, archive: Path) -> str:
    with urllib.request.urlopen(url, timeout=_SILENT_SECONDS) as reply, archive.open("wb") as file:
        shutil.copyfileobj(reply, file)
        if file.tell() < int(reply.headers.get("Content-Length", 0)):
            raise EOFError("the download was cut short")
    if not url.endswith(".zip"):
        # An error page or half a download has a checksum too.
        with tarfile.open(archive) as members:
            members.getmembers()
            if (found := members.pax_headers.get("comment", commit)) != commit:
                raise ValueError(f"it is an archive of {found}")
    with archive.open("rb") as saved:
        return hashlib.file_digest(saved, "sha256").hexdigest()
