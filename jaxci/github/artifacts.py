"""Downloads the artifact that an earlier run of this workflow left on the default branch."""

import hashlib
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxci.errors import RemoteError, UsageError
from jaxci.github.api import Api

MAX_EXPANDED_BYTES = 32 << 30
# Not pull_request: a fork can name its own branch main.
_TRUSTED_EVENTS = ("schedule", "workflow_dispatch", "push")
_START_OVER = "To start again without a baseline, give --first-night."


def fetch_latest(environment: Mapping[str, str], name: str, scratch: Path) -> Path | None:
    """Unpacks the newest artifact called `name`. Returns None if the workflow has never run."""
    api, own = Api(environment), environment.get("GITHUB_RUN_ID", "")
    workflow = environment.get("GITHUB_WORKFLOW_REF", "").partition("@")[0].rpartition("/")[2]
    if not workflow:
        raise UsageError("GITHUB_WORKFLOW_REF is not set.", "Run this in a workflow.")
    branch, has_run = api.call("GET", "")["default_branch"], False
    for run in api.pages(f"/actions/workflows/{workflow}/runs", "workflow_runs", branch=branch):
        if not _is_trusted(run, branch):
            continue
        found = list(api.pages(f"/actions/runs/{run['id']}/artifacts", "artifacts", name=name))
        if found:
            return _unpack(api, max(found, key=lambda artifact: artifact["id"]), run["id"], scratch)
        if str(run["id"]) != own and run["status"] == "completed":
            has_run |= run["conclusion"] != "skipped"
            if run["conclusion"] == "success":
                break  # Its artifact is gone, and an older one would be a stale baseline.
    if has_run:
        raise RemoteError(f"This workflow has run before, and its {name} is gone.", _START_OVER)
    return None


def _is_trusted(run: dict[str, Any], branch: str) -> bool:
    is_ours = (run.get("head_repository") or {}).get("id") == run["repository"]["id"]
    return is_ours and run["head_branch"] == branch and run["event"] in _TRUSTED_EVENTS


def _unpack(api: Api, artifact: dict[str, Any], run: int, scratch: Path) -> Path:
    what, path = f"The {artifact['name']} of run {run}", scratch / "artifact.zip"
    if artifact["expired"]:
        raise RemoteError(f"{what} has expired.", _START_OVER)
    api.download(f"/actions/artifacts/{artifact['id']}/zip", path)
    with path.open("rb") as file:
        digest = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
    try:
        if (artifact.get("digest") or digest) != digest:
            raise zipfile.BadZipFile("its checksum differs")
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_EXPANDED_BYTES:
                raise zipfile.BadZipFile(f"it is over {MAX_EXPANDED_BYTES >> 30} GiB")
            archive.extractall(scratch / "files")
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise RemoteError(f"{what} is damaged: {error}.", "Run the job again.") from None
    return scratch / "files"
