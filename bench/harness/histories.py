"""Seeded git histories with a known culprit, for the `bisection` benchmark."""

import random
import subprocess
from pathlib import Path
from typing import NamedTuple

# How often the test fails, in percent, before the culprit and from it on.
KINDS = {
    "clean": (0, 100),
    "steady": (0, 100),
    "passes by luck": (0, 80),
    "fails by luck": (20, 100),
    "both": (20, 80),
    "rarely fails": (0, 20),
}
_FILES = {
    "build.sh": "! grep -q broken state\n",
    "t_test.py": (
        "import random\n"
        "def test_it():\n"
        "    trouble, percent = open('state').read().split()\n"
        "    if trouble == 'other': raise OSError('unrelated')\n"
        "    if random.randrange(100) < int(percent): raise ValueError('wrong result')\n"
    ),
}


class State(NamedTuple):
    """What the job does on a commit. It is also that commit's file `state`."""

    trouble: str  # "none", "broken" for a broken build, or "other" for an unrelated failure.
    percent: int


class SeededHistory(NamedTuple):
    root: Path
    good: str
    bad: str
    culprit: str
    states: dict[str, State]


def make_history(root: Path, seed: int, kind: str) -> SeededHistory:
    """20 to 500 commits. Half the histories have merges, and all but the clean ones trouble."""
    rng = random.Random(seed)
    parents = _graph(rng, rng.randint(20, 500), has_merges=rng.random() < 0.5)
    last, culprit = len(parents) - 1, rng.randrange(1, len(parents))
    troubles = ["none"] * len(parents)
    for trouble in () if kind == "clean" else ("broken", "broken", "other", "other"):
        first = rng.randrange(1, last)
        for index in range(first, min(last, first + rng.randint(1, 1 + last // 15))):
            troubles[index] = trouble
    has_culprit: list[bool] = []
    for index, own in enumerate(parents):
        has_culprit.append(index == culprit or any(has_culprit[parent] for parent in own))
    states = [State(t, KINDS[kind][has]) for t, has in zip(troubles, has_culprit, strict=True)]
    names = _write(root, parents, states)
    by_name = dict(zip(names, states, strict=True))
    return SeededHistory(root, names[0], names[last], names[culprit], by_name)


def _graph(rng: random.Random, size: int, has_merges: bool) -> list[tuple[int, ...]]:
    """Each commit's parents. Branches start from one of main's last commits."""
    parents: list[tuple[int, ...]] = [()]
    main = [0]
    while len(parents) <= size:
        merged = []
        if has_merges and rng.random() < 0.2:
            merged = [rng.choice(main[-5:])]
            for _ in range(rng.randint(1, 6)):
                parents.append((merged[0],))
                merged = [len(parents) - 1]
        parents.append((main[-1], *merged))
        main.append(len(parents) - 1)
    return parents


def _write(root: Path, parents: list[tuple[int, ...]], states: list[State]) -> list[str]:
    stream = []
    for index, (own, state) in enumerate(zip(parents, states, strict=True)):
        stream += ["commit refs/heads/main", f"mark :{index + 1}"]
        stream += [f"committer test <test@example.invalid> {index + 1} +0000"]
        stream += ["data <<END", f"Change {index}", "END"]
        stream += [f"{word} :{p + 1}" for word, p in zip(("from", "merge"), own, strict=False)]
        for name, text in {**_FILES, "state": f"{state.trouble} {state.percent}\n"}.items():
            stream += [f"M 644 inline {name}", f"data {len(text)}", text]
    marks = root / ".git" / "marks"
    subprocess.run(["git", "init", "-qb", "main", root], check=True)
    command = ["git", "fast-import", "--quiet", f"--export-marks={marks}"]
    subprocess.run(command, cwd=root, input="\n".join(stream) + "\n", text=True, check=True)
    subprocess.run(["git", "reset", "-q", "--hard"], cwd=root, check=True)
    names = dict(line.split() for line in marks.read_text().splitlines())
    return [names[f":{index + 1}"] for index in range(len(parents))]
