"""Runs git commands, and reads the state of a work tree."""

import os
import re
import shlex
import stat
from collections.abc import Mapping
from pathlib import Path

from jaxci.errors import MachineError
from jaxci.host.listener import notify
from jaxci.host.process import Environment, ProcessResult, capture

_SECONDS = 3600
_READ_SECONDS = 60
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


def _top_of(directory: Path) -> Path | None:
    """The nearest directory that has a `.git`, found without asking git."""
    directory = Path(os.path.realpath(directory))
    return next((d for d in (directory, *directory.parents) if os.path.lexists(d / ".git")), None)


def _location(directory: Path) -> list[str]:
    """The options with which git works in `directory` although another user owns its repository.

    git refuses to discover such a repository, since its settings can run programs. jaxci was
    pointed at this directory and runs its code, so it trusts the directory's own repository. One
    further up, or in a shared directory such as /tmp, must be ours or the directory's owner's.

    safe.directory would not do: before git 2.38, only a configuration file can set it.
    """
    try:
        directory, me = directory.resolve(), os.geteuid()
        here, top = directory.stat(), _top_of(directory)
        is_private = not here.st_mode & stat.S_ISVTX
        if top != directory and (directory / "HEAD").is_file() and is_repository(directory):
            return [f"--git-dir={directory}"] if is_private and here.st_uid != me else []
        if not top:
            return []
        owner = (top / ".git").lstat().st_uid
        is_trusted = (top == directory and is_private) or owner in (me, here.st_uid)
        if is_trusted and {owner, top.stat().st_uid} != {me}:
            return [f"--git-dir={top / '.git'}", f"--work-tree={top}"]
    except OSError:
        pass  # git says what is wrong.
    return []


def local_server(repository: Path) -> str:
    """The upload-pack command for a remote on this machine, whoever owns it."""
    # By default a local repository refuses partial clones and fetches by hash.
    settings = ["uploadpack.allowFilter=true", "uploadpack.allowAnySHA1InWant=true"]
    settings += [f"safe.directory={path}" for path in (repository, repository / ".git")]
    return shlex.join(["git", *(word for s in settings for word in ("-c", s)), "upload-pack"])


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
        # These two make a repository, perhaps inside another's work tree.
        location = [] if arguments[0] in ("init", "clone") else _location(self.directory)
        command = ["git", *location, *arguments]
        return capture(command, self._environment, _SECONDS, self.directory, stdin)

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


def _read(directory: Path, environment: Environment, *arguments: str) -> ProcessResult:
    """Runs git with the user's settings, such as core.autocrlf, and writes nothing."""
    options = ["--no-optional-locks", "-c", "diff.autoRefreshIndex=false", *_location(directory)]
    command = ["git", *options, *arguments]
    return capture(command, _without_repository(environment), _READ_SECONDS, directory)


def fault(directory: Path, environment: Environment) -> str | None:
    """Why git cannot read the repository around `directory`. None if it can, or there is none."""
    if not _top_of(directory):
        return None
    result = _read(directory, environment, "rev-parse", "--git-dir")
    return None if result.ok else result.explain()


def describe(root: Path, environment: Environment) -> tuple[str | None, bool]:
    """The commit, and whether tracked files differ from it.

    The commit is None outside a repository, and, with a warning, in one that git cannot read.
    """
    status = ["status", "--porcelain=v2", "--branch", "--untracked-files=no", "--no-ahead-behind"]
    result = _read(root, environment, *status)
    if not result.ok and _top_of(root):
        notify(f"warning: the commit of {root} is not recorded; git: {result.explain()}")
    lines = result.stdout.splitlines()
    commits = [line.split()[-1] for line in lines if line.startswith("# branch.oid ")]
    if not commits or commits == ["(initial)"]:
        return None, False
    return commits[0], any(not line.startswith("#") for line in lines)


def state(directory: Path, environment: Environment) -> str:
    """Returns HEAD and the diff against it, for cache keys. Empty outside a repository."""
    commands = (["rev-parse", "HEAD"], ["diff", "--no-ext-diff", "HEAD"])
    results = [_read(directory, environment, *arguments) for arguments in commands]
    return "".join(result.stdout for result in results if result.ok)
