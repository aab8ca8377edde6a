"""Runs git commands, and reads the state of a work tree."""

import re
from collections.abc import Mapping
from pathlib import Path

from jaxci.errors import MachineError
from jaxci.host.process import Environment, ProcessResult, capture

_SECONDS = 3600
# git sets these for hooks. They would point every command at the hook's repository.
_REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
)
_SETTINGS = {
    "core.autocrlf": "false",
    "core.fsmonitor": "false",
    "core.hooksPath": "/dev/null",
    "commit.gpgSign": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "http.lowSpeedLimit": "1000",
    "http.lowSpeedTime": "120",
}


def _without_repository(environment: Environment) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name not in _REPOSITORY_VARIABLES}


class Git:
    """Runs git in one directory, with the user's credentials but without hooks or prompts."""

    def __init__(
        self, directory: Path, environment: Environment, settings: Mapping[str, str] = {}
    ) -> None:
        self.directory = directory
        variables = _without_repository(environment)
        count = int(variables.get("GIT_CONFIG_COUNT") or 0)
        for key, value in {**_SETTINGS, **settings}.items():
            variables |= {f"GIT_CONFIG_KEY_{count}": key, f"GIT_CONFIG_VALUE_{count}": value}
            count += 1
        fixed = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}
        self._environment = {**variables, **fixed, "GIT_CONFIG_COUNT": str(count)}

    def attempt(self, *arguments: str, stdin: str | None = None) -> ProcessResult:
        return capture(["git", *arguments], self._environment, _SECONDS, self.directory, stdin)

    def __call__(self, *arguments: str, stdin: str | None = None) -> str:
        result = self.attempt(*arguments, stdin=stdin)
        if not result.ok:
            raise MachineError(
                f"`git {arguments[0]}` failed in {self.directory}: {result.explain()}",
                "Check that git is installed, that directory, and the free space.",
            )
        return result.stdout

    def resolve(self, revision: str) -> str:
        """Returns the commit that `revision` names, or an empty string if there is none."""
        options = ("--verify", "--quiet", "--end-of-options")
        return self.attempt("rev-parse", *options, f"{revision}^{{commit}}").stdout.strip()

    def commit_all(self, message: str) -> None:
        """Commits everything with a fixed author and date, so that the hash is reproducible."""
        for role in ("AUTHOR", "COMMITTER"):
            self._environment[f"GIT_{role}_NAME"] = "jaxci"
            self._environment[f"GIT_{role}_EMAIL"] = ""
            self._environment[f"GIT_{role}_DATE"] = "2000-01-01T00:00:00Z"
        self("add", "--all", "--force")
        self("commit", "--quiet", "--allow-empty", "--message", message)


def is_commit(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}", text))


def is_repository(directory: Path) -> bool:
    """Whether `directory` is the root of a work tree, or a bare repository."""
    return (directory / ".git").exists() or (directory / "objects").is_dir()


def describe(root: Path, environment: Environment) -> tuple[str | None, bool]:
    """The commit, or None outside a repository, and whether tracked files differ from it."""
    status = ["status", "--porcelain=v2", "--branch", "--untracked-files=no", "--no-ahead-behind"]
    result = capture(
        ["git", "--no-optional-locks", *status], _without_repository(environment), 60, root
    )
    lines = result.stdout.splitlines()
    commits = [line.split()[-1] for line in lines if line.startswith("# branch.oid ")]
    if not commits or commits == ["(initial)"]:
        return None, False
    return commits[0], any(not line.startswith("#") for line in lines)


def state(directory: Path, environment: Environment) -> str:
    """Returns HEAD and the diff against it, for cache keys. Empty outside a repository."""
    commands = (["rev-parse", "HEAD"], ["diff", "--no-ext-diff", "HEAD"])
    git = ["git", "--no-optional-locks"]
    results = [
        capture([*git, *arguments], _without_repository(environment), 60, directory)
        for arguments in commands
    ]
    return "".join(result.stdout for result in results if result.ok)
