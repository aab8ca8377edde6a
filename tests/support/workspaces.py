"""Bazel workspaces for the end-to-end tests."""

import json
import shutil
import subprocess

from support import FIXTURES, ROOT


def copy_fixture_workspace(destination):
    shutil.copytree(FIXTURES / "workspace", destination)
    shutil.copytree(ROOT / "tools/standins", destination / "standins")
    # The locked Bazel, so that the tests neither solve for one nor install a second.
    shutil.copytree(ROOT / "tools/locks", destination / "tools/locks")
    with (destination / "jaxci.toml").open("a") as file:
        file.write('\n[toolchain.conda]\nbazel = ["bazel"]\n')
    return destination


def copy_repository(destination):
    """A new git repository with the files of this one as they are now."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, destination / name)
    git(destination, "init", "-q")
    commit(destination)
    return destination


def git(directory, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, "-c", "commit.gpgsign=false", *map(str, arguments)]
    return subprocess.check_output(command, cwd=directory, text=True).strip()


def commit(directory):
    git(directory, "add", "--all")
    git(directory, "commit", "-qm", "Save the files")
    return git(directory, "rev-parse", "HEAD")


class Results:
    """What a run left in its results directory."""

    def __init__(self, directory, process=None):
        self.directory = directory
        self.process = process
        self.document = json.loads((directory / "results.json").read_text())
        self.tests = {test["id"]: test for test in self.document["tests"]}
        self.outcomes = {id: test["outcome"] for id, test in self.tests.items()}

    def standings(self):
        return {id: test["standing"] for id, test in self.tests.items()}

    def log(self, id):
        return self.text(self.last(id)["log"])

    def last(self, id):
        return self.tests[id]["attempts"][-1]

    def text(self, name):
        return (self.directory / name).read_text()
