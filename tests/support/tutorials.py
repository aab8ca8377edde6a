"""Follows a tutorial as its reader does, and checks the output that it shows.

A tutorial has three kinds of steps:

- A `console` block. Each `$ ` line is run by bash, and must exit with 0, or with N if it ends
  in `# exit N`. The lines after it must be among its output, in that order. `…` stands for any
  text, and a time, size, ratio, date or hash for any other.
- A block after "Save this as `PATH`:" or "Add this to `PATH`:".
- A `diff` block after "Change `PATH`:", whose lines must be in that file exactly once.

Any other block is an error, so that nothing goes untested, unless it is marked `text`. With
`pytest -s`, each command is printed with all its output, to be copied from.
"""

import re
import shlex
from pathlib import Path

from support import ROOT
from support.processes import Jaxci, finish

_BLOCK = re.compile(r"([^\n]*)\n\n```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_FILE = re.compile(r"([Ss]ave this as|[Aa]dd this to|[Cc]hange) `([^`]+)`[^`]*:$")
_VARIES = re.compile(
    r"\b\d{4}-\d\d-\d\d\b"  # A date.
    r"|\b(?=[a-f]*\d)[0-9a-f]{7,64}\b"  # A hash.
    r"|\b\d+:\d\d\b|[+-]?\b\d+(?:\.\d+)?(?: ?(?:[nµum]?s|[KMG]iB)\b|%)"  # A time or a share.
    r"|(?<![\w.])\d+\.\d+(?![\w.])"  # A measurement, but no version.
)


def sections(text):
    """The steps under each second-level heading: the line before a block, its kind and its text."""
    _, *parts = re.split(r"^## (.*)$", text, flags=re.MULTILINE)
    found = {
        title: _BLOCK.findall(part) for title, part in zip(parts[::2], parts[1::2], strict=True)
    }
    steps = sum(map(len, found.values()))
    assert 2 * steps == text.count("```"), "a block has no heading, or no blank line, before it"
    return {title: steps for title, steps in found.items() if steps}


def commands(block):
    """Each command of a `console` block, with its exit status and the output that is shown."""
    before, *entries = re.split(r"^\$ ", block, flags=re.MULTILINE)
    assert not before, f"output before any command: {before}"
    for entry in entries:
        command, shown = re.split(r"(?<!\\)\n", entry, maxsplit=1)
        status = re.search(r"# exit (\d+)$", command)
        yield command, int(status[1]) if status else 0, shown


def missing_line(shown, printed):
    """The first line that the tutorial shows and the command did not print there, or None."""
    remaining = iter([" ".join(line.split()) for line in printed.splitlines()])
    for line in shown.splitlines():
        if line.strip(" …"):
            parts = _VARIES.sub("…", " ".join(line.split())).split("…")
            pattern = re.compile(".*".join(map(re.escape, parts)))
            if not any(map(pattern.fullmatch, remaining)):
                return line
    return None


class Tutorial:
    """A page, and its reader's shell, which keeps its directory and its exported variables."""

    def __init__(self, page, jaxci, state):
        self._unread = sections((ROOT / page).read_text())
        self._bash = Jaxci(jaxci.cwd, ("bash", "-c"), **jaxci.environment)
        self._state = state
        state.touch()

    def follow(self, *titles):
        """Takes the next sections. Between calls, a test does what the reader's colleagues do."""
        for title in titles:
            assert title == next(iter(self._unread)), "sections are followed in their order"
            for introduction, kind, block in self._unread.pop(title):
                self._take(introduction, kind, block)

    def assert_finished(self):
        assert not self._unread, f"never followed: {', '.join(self._unread)}"

    def run(self, command, status=0):
        """Runs a command in the reader's shell, and returns its stdout and stderr, interleaved."""
        state = shlex.quote(str(self._state))
        keep = f"{{ export -p; printf 'cd %q\\n' \"$PWD\"; }} >{state}"
        script = f"exec 2>&1; source {state}; trap {shlex.quote(keep)} EXIT\n{command}"
        printed = finish(self._bash.start(script), status).stdout
        assert "This is a bug in jaxci" not in printed
        return printed

    @property
    def cwd(self):
        return Path(self.run("pwd").strip())

    def _take(self, introduction, kind, block):
        if kind == "console":
            for command, status, shown in commands(block):
                printed = self.run(command, status)
                print(f"$ {command}\n{printed}", end="")
                missing = missing_line(shown, printed)
                assert missing is None, f"`{command}` did not print\n{missing}\nbut\n{printed}"
        elif kind != "text":
            instruction = _FILE.search(introduction)
            assert instruction, f"nothing says what to do with the block after: {introduction}"
            _write(self.cwd / instruction[2], instruction[1].lower(), block)


def _write(path, verb, block):
    if verb == "save this as":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(block)
    elif verb == "add this to":
        path.write_text(f"{path.read_text()}\n{block}")
    else:
        lines = block.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        assert path.read_text().count(old) == 1, f"{path} does not have this once:\n{old}"
        path.write_text(path.read_text().replace(old, new))
