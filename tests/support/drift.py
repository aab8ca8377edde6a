"""Compares two Bazel commands by what they mean: configs are expanded, and the last value wins."""

import shlex
from fnmatch import fnmatchcase
from typing import NamedTuple

from jaxci.bazel.rc import RcFiles

_WITH_SEPARATE_VALUE = ("--repo_env", "--run_under", "--define", "--copt", "--config", "-c")
_BY_NAME = (
    "--test_env",
    "--action_env",
    "--host_action_env",
    "--repo_env",
    "--define",
    "--strategy",
)
_REPEATED = ("opt", "--features", "_mount_pair", "_writable_path", "_regex", "_platforms")
_BOOLEANS = {"1": "true", "yes": "true", "0": "false", "no": "false"}


class Word(NamedTuple):
    text: str
    config: str = ""  # The --config on the command line that brought it.

    def matches(self, pattern):
        return fnmatchcase(self.text, pattern) or fnmatchcase(self.config, pattern)

    def __str__(self):
        return f"{self.text} (from {self.config})" if self.config else self.text


class Command:
    def __init__(self, arguments, root, environment):
        """`environment` gives the value of a variable that a flag only names."""
        self._root, self._environment = root, environment
        at = next(index for index, word in enumerate(arguments) if word.isalpha())
        startup = [word for word in arguments[:at] if word]
        rest = list(_joined(arguments[at + 1 :]))
        end = rest.index("--") if "--" in rest else len(rest)
        flags = [word for word in rest[:end] if word.startswith("-")]
        targets = [word for word in rest[:end] if word not in flags] + rest[end + 1 :]
        self._values = {}
        for word in [*map(Word, startup), *self._expanded(arguments[at], startup, flags)]:
            self._set(word)
        if listed := self._values.pop("--target_pattern_file", None):
            lines = (root / listed[0].text.partition("=")[2]).read_text().splitlines()
            targets += [line for line in lines if line and not line.startswith("#")]
        self.words = {word.text: word for words in self._values.values() for word in words}
        self.words |= {text: Word(text) for text in (arguments[at], *targets)}

    @property
    def is_multi(self):
        return "--test_tag_filters=multiaccelerator" in self.words

    def lacking_in(self, other):
        return [word for text, word in self.words.items() if text not in other.words]

    def _expanded(self, verb, startup, flags):
        files = [word.partition("=")[2] for word in startup if word.startswith("--bazelrc=")]
        rc = RcFiles(self._root, {}, [self._root / file for file in files])
        assert rc.undefined(verb, flags) == []
        always = rc.effective(verb, [])
        yield from map(Word, _joined(always))
        for flag in flags:
            config = flag if flag.startswith("--config=") else ""
            yield from (
                Word(text, config) for text in _joined(rc.effective(verb, [flag])[len(always) :])
            )

    def _set(self, word):
        name, has_value, value = word.text.replace(f"{self._root}/", "").partition("=")
        name = "--compilation_mode" if name == "-c" else name
        if not has_value:
            name, value = (f"--{name[4:]}", "false") if name.startswith("--no") else (name, "true")
        if name in _BY_NAME:
            variable, has_value, value = value.partition("=")
            name = f"{name}={variable}"
            value = value if has_value else self._environment.get(variable, "(unset)")
        if name == "--config":
            return
        values = value.split(",") if name.endswith("_tag_filters") else [value]
        key = f"{name}={value}" if name.endswith(_REPEATED) else name
        self._values[key] = [Word(f"{name}={_BOOLEANS.get(v, v)}", word.config) for v in values]


def _joined(words):
    words = iter(words)
    for word in words:
        yield f"{word}={next(words)}" if word in _WITH_SEPARATE_VALUE else word


def commands_of_plan(plan):
    """The arguments of each Bazel command that `--dry-run` printed."""
    lines = [shlex.split(line, comments=True) for line in plan.replace("\\\n", "").splitlines()]
    return [words[words.index("bazel") + 1 :] for words in lines if "bazel" in words]
