"""What git says about a work tree."""

from pathlib import Path

from jaxci.host.process import Environment, capture


def describe(root: Path, environment: Environment) -> tuple[str | None, bool]:
    """The commit, or None outside a repository, and whether tracked files differ from it."""
    status = ["status", "--porcelain=v2", "--branch", "--untracked-files=no", "--no-ahead-behind"]
    result = capture(["git", "--no-optional-locks", *status], environment, timeout=60, cwd=root)
    lines = result.stdout.splitlines()
    commits = [line.split()[-1] for line in lines if line.startswith("# branch.oid ")]
    if not commits or commits == ["(initial)"]:
        return None, False
    return commits[0], any(not line.startswith("#") for line in lines)


def state(directory: Path, environment: Environment) -> str:
    """A text that changes whenever a tracked file does. Empty outside a repository."""
    commands = (["rev-parse", "HEAD"], ["diff", "--no-ext-diff", "HEAD"])
    git = ["git", "--no-optional-locks"]
    results = [capture([*git, *words], environment, 60, directory) for words in commands]
    return "".join(result.stdout for result in results if result.ok)
