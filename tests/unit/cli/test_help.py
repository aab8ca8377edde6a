"""What `--help`, the docs and a shell's Tab show must be true."""

import re
import shlex
import subprocess
import sys

import click
import pytest

from jaxci.cli.main import _jaxci
from jaxci.results.locations import WRITING_COMMANDS
from support import ROOT
from support.device_tools import install_script
from support.tutorials import commands as console_commands
from tools.command_reference import reference


def commands(command=_jaxci, path=()):
    yield path, command
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from commands(command.get_command(None, name), (*path, name))


COMMANDS = dict(commands())
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def calls_in(text):
    return re.findall(r"(?<![\w/.-])(?:tools/)?jaxci ([a-z][^\n`#&)]*)", text)


def shown(page):
    """From code blocks and code spans."""
    text = re.sub(r"```console\n(.*?)```", _without_output, page.read_text(), flags=re.DOTALL)
    code = re.findall(r"```sh\n(.*?)```|`([^`\n]+)`", text, re.DOTALL)
    return [call for block, span in code for call in calls_in(block or span)]


def _without_output(console):
    typed = [command.replace("\\\n", "") for command, _, _ in console_commands(console[1])]
    return "```sh\n" + "\n".join(typed) + "\n```"


def assert_exists(call):
    """A synopsis cannot be parsed, but its command and flags can be looked up."""
    words = re.sub(r"[][]", " ", call).partition(" -- ")[0].split()
    path = max((path for path in COMMANDS if tuple(words[: len(path)]) == path), key=len)
    assert path, call
    flags = {"--help", *(flag for option in COMMANDS[path].params for flag in option.opts)}
    used = {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)}
    assert path == ("bazel",) or used <= flags, call


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_each_command_has_an_example_that_it_accepts(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("libext.so", "dist/*.whl"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    calls = [shlex.split(call) for call in calls_in(COMMANDS[path].help.partition("Example:")[2])]
    assert any(tuple(words[: len(path)]) == path for words in calls)
    for words in calls:
        own = max((each for each in COMMANDS if tuple(words[: len(each)]) == each), key=len)
        # Click keeps the help option that a command first made, so it needs the real names.
        COMMANDS[own].make_context("jaxci", words[len(own) :], **COMMANDS[()].context_settings)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_show_only_commands_flags_and_links_that_exist(page):
    for call in shown(page):
        assert_exists(call)
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-").lower() for t in titles]


def test_the_command_reference_is_current():
    assert (ROOT / "docs/commands.md").read_text() == reference()


def test_help_loads_no_heavy_library(jaxci):
    jaxci.program = (sys.executable, "-Ximporttime", *jaxci.program[1:])
    loaded = set(re.findall(r"\| +(\w+)$", jaxci("--help").stderr, re.MULTILINE))
    assert "click" in loaded
    assert not loaded & {"auditwheel", "jinja2", "numpy", "rattler", "requests", "rich", "scipy"}


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("jaxci be", "bench"),
        ("jaxci bench ca", "calibrate"),
        ("jaxci suite --upd", "--update-golden"),
        ("jaxci test --phase m", "multi"),
        ("jaxci wheel build kernels-", "kernels-cuda"),
        ("jaxci toolchain py", "python"),
    ],
)
def test_bash_completes(jaxci, tmp_path, line, offered):
    install_script(tmp_path / "bin", "jaxci", f'exec {shlex.join(jaxci.program)} "$@"')
    script = f"""PATH={tmp_path}/bin:$PATH; eval "$(jaxci completion bash)"
        COMP_WORDS=({line}); COMP_CWORD={line.count(" ")}
        $(complete -p jaxci | sed 's/.*-F //') && echo "${{COMPREPLY[@]}}" """
    assert subprocess.check_output(["bash", "-c", script], text=True, cwd=ROOT).strip() == offered


def test_the_table_of_commands_that_write_results_is_complete():
    with_results = {
        path
        for path, command in commands()
        if any("--results-dir" in parameter.opts for parameter in command.params)
    }
    of_an_earlier_run = ["triage", "accept", "report", "support", "reduce", "github comment"]
    assert with_results - {tuple(c.split()) for c in of_an_earlier_run} == set(WRITING_COMMANDS)
