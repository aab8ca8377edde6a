"""jaxci's verdict on a patch, and its result, against those of Bazel's own patcher."""

import difflib
import random
from pathlib import Path

from jaxci.errors import UsageError
from jaxci.xla_source.patch import Conflict, parse_patch
from support.xla import FIVE, LINES, TEN, write

_RULE = """
def _patched(ctx):
    ctx.file("xla/lines.txt", ctx.read(Label("//patching:%s.txt" % ctx.name)))
    ctx.patch(Label("//patching:%s.patch" % ctx.name), strip = 1)
    ctx.file("BUILD", "filegroup(name = 'done')")

patched = repository_rule(_patched)
"""
_GIT = "diff --git a/xla/lines.txt b/xla/lines.txt\n"
_WRITTEN = [
    (LINES, FIVE.replace("-4,3", "-400,3")),
    (LINES, FIVE.replace(" line 4", " line  4")),
    (LINES, FIVE + TEN),
    (LINES, FIVE + TEN.partition("\n\n")[2]),
    (LINES, FIVE + TEN[TEN.index("@@") :]),
    (LINES, FIVE + "-- \n2.39.5\n"),
    (LINES, FIVE.replace("-line 5\n", "-line 5\n\\ No newline at end of file\n")),
    (LINES, FIVE.replace("+4,3", "+4,4")),
    (LINES.replace("line 4", ""), FIVE.replace(" line 4", "")),
    (LINES.replace("\n", "\r\n"), FIVE),
    (LINES.rstrip(), FIVE),
    (LINES, FIVE.replace("lines.txt", "absent.txt")),
    (LINES, "--- /dev/null\n+++ b/xla/new.txt\n@@ -0,0 +1 @@\n+new\n"),
    (
        "a\n",
        f"{_GIT}deleted file mode 100644\n--- a/xla/lines.txt\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n",
    ),
]


def generated(seed):
    """A patch, and a text that has drifted from the one that it was made for."""
    rng = random.Random(seed)

    def changed(lines, times):
        lines = list(lines)
        for _ in range(times):
            at = rng.randrange(len(lines))
            lines[at : at + rng.randint(0, 1)] = rng.choices("abcxyz", k=rng.randint(0, 2))
        return lines

    old = rng.choices("abc", k=25)
    names, context = ("a/xla/lines.txt", "b/xla/lines.txt"), rng.choice([1, 3])
    diff = difflib.unified_diff(old, [*changed(old, 2), "end"], *names, n=context, lineterm="")
    return "".join(f"{line}\n" for line in changed(old, 2)), "".join(f"{line}\n" for line in diff)


def ours(text, patch):
    try:
        return parse_patch(Path("x"), patch.encode(), 1).apply({"xla/lines.txt": text.encode()})
    except (Conflict, UsageError):
        return None


def test_jaxci_accepts_and_makes_exactly_what_bazel_does(workspace):
    cases = {f"p{n}": case for n, case in enumerate([*_WRITTEN, *map(generated, range(70))])}
    folder = write(workspace.root / "patching", {"BUILD": "", "rule.bzl": _RULE})
    for name, (text, patch) in cases.items():
        (folder / f"{name}.txt").write_bytes(text.encode())
        (folder / f"{name}.patch").write_text(patch)
    original = (workspace.root / "WORKSPACE").read_text()
    declared = f'load("//patching:rule.bzl", "patched")\n[patched(name = n) for n in {list(cases)}]'
    try:
        (workspace.root / "WORKSPACE").write_text(original + declared)
        query = " + ".join(f"@{name}//:done" for name in cases)
        accepted = workspace.jaxci("bazel", "query", "--keep_going", query, status=3).stdout
    finally:
        (workspace.root / "WORKSPACE").write_text(original)
    assert 20 < len(accepted.split()) < len(cases) - 20
    for name, case in cases.items():
        tree = workspace.root.with_name("output") / "external" / name
        theirs = {f"xla/{path.name}": path.read_bytes() for path in tree.glob("xla/*")}
        assert ours(*case) == (theirs if f"@{name}//" in accepted else None), case
