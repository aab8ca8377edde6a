"""Fetches single commits from a git remote, which may be a URL or a local directory."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from jaxci.errors import RemoteError, UsageError
from jaxci.host.git import Git, is_commit, local_server
from jaxci.host.process import Environment, ProcessResult
from jaxci.host.retry import retry

_PAUSES = (1, 4)
_UNKNOWN = re.compile(
    r"not our ref|unadvertised object|couldn't find remote ref|no such remote ref"
)


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/@\s]+@", "", text)


class GitRemote:
    def __init__(self, address: str, variable: str, environment: Environment, cwd: Path) -> None:
        """`variable` is the setting that error messages suggest for choosing another remote."""
        self._directory = (cwd / address).resolve() if os.path.isdir(cwd / address) else None
        self._variable = variable
        self._environment = environment
        # The address can hold a token, so it is never written to a repository's settings.
        self._settings = {"remote.origin.url": address}
        if self._directory:  # git ignores --depth for a plain path.
            self._settings["remote.origin.url"] = self._directory.as_uri()
            self._settings["remote.origin.uploadpack"] = local_server(self._directory)
        self.name = without_credentials(address)

    def resolve(self, revision: str) -> str:
        """Returns the full hash of a commit, branch or tag."""
        if self._directory:
            git = Git(self._directory, self._environment)
            git("rev-parse", "--git-dir")
            if commit := git.resolve(revision):
                return commit
        elif is_commit(revision.lower()):
            return revision.lower()
        else:
            refs = [f"refs/tags/{revision}^{{}}", f"refs/tags/{revision}", f"refs/heads/{revision}"]
            listing = self._run(Path("/"), revision, "ls-remote", "origin", *refs, revision)
            found = {line.split()[1]: line.split()[0] for line in listing.splitlines()}
            for ref in (*refs, revision):
                if ref in found:
                    return found[ref]
        raise self._unknown(revision)

    def check_out(self, commit: str, directory: Path, only: Sequence[str] | None = None) -> None:
        """Makes `directory` a repository at that commit. `only` holds sparse-checkout patterns."""
        git = Git(directory, self._environment)
        git("init", "--quiet", "--template=")
        partial = []
        if only is not None:
            partial = ["--filter=blob:none"]
            git("sparse-checkout", "set", "--no-cone", "--stdin", stdin="\n".join(only))
        self._run(directory, commit, "fetch", "--depth=1", "--no-tags", *partial, "origin", commit)
        self._run(directory, commit, "checkout", "--quiet", "--force", "--detach", commit)
        (directory / ".git" / "FETCH_HEAD").unlink(missing_ok=True)

    def commit_graph(self, directory: Path, revisions: Sequence[str]) -> Git:
        """A repository with the history of `revisions`. From a URL, it fetches no file."""
        if self._directory:
            return Git(self._directory, self._environment)
        git = Git(directory, self._environment)
        git("init", "--quiet", "--bare", "--template=")
        refs = [f"+{revision}:refs/fetched/{revision}" for revision in revisions]
        options = ("--no-tags", "--no-write-fetch-head", "--filter=tree:0")
        self._run(directory, " or ".join(revisions), "fetch", *options, "origin", *refs)
        return git

    def _run(self, directory: Path, revision: str, *arguments: str) -> str:
        git = Git(directory, self._environment, self._settings)

        def transient_failure(result: ProcessResult) -> str | None:
            is_final = result.ok or self._directory or _UNKNOWN.search(result.stderr)
            return None if is_final else f"{self.name} did not answer"

        result = retry(lambda: git.attempt(*arguments), _PAUSES, transient_failure)
        if not result.ok:
            raise self._failure(revision, result)
        return result.stdout

    def _failure(self, revision: str, result: ProcessResult) -> UsageError | RemoteError:
        if _UNKNOWN.search(result.stderr) and "promisor" not in result.stderr:
            return self._unknown(revision)
        return RemoteError(
            f"Cannot fetch {revision} from {self.name}: {without_credentials(result.explain())}",
            f"Check the network, or name a mirror in {self._variable}.",
        )

    def _unknown(self, revision: str) -> UsageError:
        advice = "Give a branch, a tag or all 40 digits of a hash"
        return UsageError(
            f"{self.name} has no commit {revision}.",
            "Correct it, or fetch it there first."
            if self._directory
            else f"{advice}, or name another remote in {self._variable}.",
        )
