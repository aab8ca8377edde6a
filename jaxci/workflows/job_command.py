"""The command line of the job that a bisection or a matrix runs, and how a variant changes it."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from jaxci.bazel.flags import shown
from jaxci.config import values
from jaxci.config.load import Config
from jaxci.devices.discovery import choose_accelerator
from jaxci.errors import UsageError
from jaxci.job.interpreter import choose_python
from jaxci.job.variant import find_interpreter
from jaxci.model import Accelerator
from jaxci.results.envelope import Variant
from jaxci.results.locations import default_results, option_value, own_arguments
from jaxci.toolchain.jax_releases import project_dependencies, resolve_release
from jaxci.toolchain.python import install_bare_python

JOBS = ("suite", "test", "build", "bench", "compile")
_X64 = ("JAX_ENABLE_X64", "JAXCI_ENABLE_X64")
_RESULTS_FLAGS = ("--results-dir", "--logdir")


class JobCommand(NamedTuple):
    arguments: tuple[str, ...]
    environment: Mapping[str, str] = {}  # Set over the workflow's own.

    @property
    def name(self) -> str:
        return self.arguments[0]

    @property
    def uses_interpreter(self) -> bool:
        """Whether it runs in a Python that can be named. Bazel targets bring their own."""
        return self.name in ("suite", "bench", "compile")

    def text(self) -> str:
        return " ".join(shown(self.arguments))

    def option(self, name: str) -> str | None:
        return option_value(self.arguments, name)

    def has_flag(self, *names: str) -> bool:
        return any(word in names for word in own_arguments(self.arguments))

    def with_options(self, *options: str) -> "JobCommand":
        """Of an option that is given twice, the last counts."""
        end = len(own_arguments(self.arguments))
        return self._replace(arguments=(*self.arguments[:end], *options, *self.arguments[end:]))

    def with_passed(self, *flags: str) -> "JobCommand":
        """Adds flags for Bazel or pytest."""
        separator = () if "--" in self.arguments else ("--",)
        return self._replace(arguments=(*self.arguments, *separator, *flags))

    def with_variables(self, variables: Mapping[str, str]) -> "JobCommand":
        return self._replace(environment={**self.environment, **variables})

    def with_results(self, directory: Path) -> "JobCommand":
        writes_results = default_results(self.arguments)
        return self.with_options(f"--results-dir={directory}") if writes_results else self

    def without(self, flags: Collection[str] = (), options: Collection[str] = ()) -> "JobCommand":
        """Leaves out `flags`, and `options` with their values."""
        own = own_arguments(self.arguments)
        kept = [
            word
            for previous, word in zip(["", *own], own, strict=False)
            if word not in flags and previous not in options
            if word.partition("=")[0] not in options
        ]
        return self._replace(arguments=(*kept, *self.arguments[len(own) :]))

    def replacing(self, placeholder: str, text: str) -> "JobCommand":
        return JobCommand(
            tuple(word.replace(placeholder, text) for word in self.arguments),
            {name: value.replace(placeholder, text) for name, value in self.environment.items()},
        )


def job_command(arguments: Sequence[str], workflow: str) -> JobCommand:
    """Checks the words after `--`. The workflow chooses where each job's results go."""
    if not arguments or arguments[0] not in JOBS:
        raise UsageError(
            f"`jaxci {workflow}` cannot run `{arguments[0]}`." if arguments else "No job is named.",
            f"Name one of {', '.join(JOBS)}, as in `jaxci {workflow} ... -- suite tests/`.",
        )
    command = JobCommand(tuple(arguments)).without(["--json"], _RESULTS_FLAGS)
    if command.has_flag("--dry-run", "--help", "-h"):
        raise UsageError("With --dry-run or --help, the job would run nothing.", "Leave it out.")
    return command


def command_of_rerun(rerun: str) -> JobCommand:
    """Takes apart the command that a report gives for running a test again."""
    words = shlex.split(rerun)
    assignments = list(takewhile(re.compile(r"\w+=").match, words))
    variables = dict(word.split("=", 1) for word in assignments)
    return JobCommand(tuple(words[len(assignments) + 1 :]), variables).without((), _RESULTS_FLAGS)


def require_effect(command: JobCommand, variant: Variant) -> None:
    """Refuses a variant that the job would ignore, since its result would be of another."""
    if variant.jax and not command.uses_interpreter:
        raise UsageError(
            f"`jaxci {command.name}` runs the jax of the lock files, so no other would reach it.",
            "Use `suite` or `bench`, or compare commits whose lock files differ.",
        )
    for flag in ("--plugin", "--platform"):
        if "JAX_PLATFORMS" in variant.environment and command.option(flag):
            raise UsageError(f"{flag} would override JAX_PLATFORMS.", "Leave one of them out.")
    if "JAXCI_PYTHON" in variant.environment and (variant.python or command.option("--python")):
        raise UsageError("Another interpreter would override JAXCI_PYTHON.", "Name only one.")
    if variant.python and not command.uses_interpreter and not is_python_version(variant.python):
        raise UsageError(
            f"`jaxci {command.name}` runs a locked Python, so {variant.python} would not reach it.",
            "Name a version, such as 3.12.",
        )
    if "JAX_PLATFORMS" in variant.environment and command.name == "compile":
        raise UsageError("`jaxci compile` ignores JAX_PLATFORMS.", "Name the GPUs with --for.")
    if variant.xla and command.name in ("suite", "compile"):
        raise UsageError(
            f"`jaxci {command.name}` uses an installed XLA, so no other would reach it.",
            "Use `test`, `build` or `bench`. To bisect a plugin, have --build make it.",
        )


def base_python(config: Config, command: JobCommand) -> str:
    """The interpreter that the job would use by itself."""
    named = command.option("--python")
    if named and "/" in named:
        named = str(config.started_in / Path(named).expanduser())
    return choose_python(config, named, choose_accelerator(config))


def on_variant(config: Config, command: JobCommand, variant: Variant) -> tuple[JobCommand, Variant]:
    """The command that runs the job on a variant's jax, Python, XLA and variables.

    It installs what that takes. In the variant that it returns, jax is a version number.
    """
    command = _with_environment(command, variant.environment)
    if variant.xla:
        command = command.with_variables({"JAXCI_XLA_COMMIT": variant.xla})
    if not command.uses_interpreter:
        version = {"JAXCI_HERMETIC_PYTHON_VERSION": variant.python} if variant.python else {}
        return command.with_variables(version), variant
    if not (variant.jax or variant.python):
        return command, variant
    python, is_bare = _python_of(config, command, variant.python)
    if command.name == "compile":
        return _compiling_on(config, command, variant, python, is_bare)
    if variant.jax or is_bare:
        variant = variant._replace(jax=resolve_release(config, python, variant.jax or "latest"))
    if variant.jax and command.has_flag("--fresh-env", "--wheels"):
        command = command.with_variables({"JAXCI_JAX_VERSION": variant.jax})
    elif variant.jax:
        accelerator = choose_accelerator(config) or Accelerator.SIMULATED
        wanted, packages = Variant(jax=variant.jax, python=python), _packages(config, command)
        packages += map(str, project_dependencies(config) if is_bare else ())
        python = find_interpreter(config, config, wanted, accelerator, packages, inherit=True)
    return command.with_options(f"--python={python}"), variant


def _compiling_on(
    config: Config, command: JobCommand, variant: Variant, python: str, is_bare: bool
) -> tuple[JobCommand, Variant]:
    """`jaxci compile` installs the compiler that goes with a jax or a locked Python by itself."""
    if release := variant.jax or command.option("--jax") or ("latest" if is_bare else None):
        variant = variant._replace(jax=resolve_release(config, python, release))
        command = command.with_options(f"--jax={variant.jax}")
    elif is_python_version(variant.python or ""):
        locked = {"JAXCI_HERMETIC_PYTHON_VERSION": variant.python or "", "JAXCI_PYTHON": ""}
        return command.without(options=["--python"]).with_variables(locked), variant
    return command.with_options(f"--python={python}"), variant


def _with_environment(command: JobCommand, environment: Mapping[str, str]) -> JobCommand:
    command = command.with_variables(environment)
    for name in _X64:  # Each job reads one of the two first, and the other may be inherited.
        if name in environment:
            command = command.with_variables(dict.fromkeys(_X64, environment[name]))
    flags = [f"--test_env={name}" for name in environment if not name.startswith("JAXCI_")]
    # Bazel hands a test only the variables that it is told to.
    return command.with_passed(*flags) if flags and command.name == "test" else command


def _python_of(config: Config, command: JobCommand, name: str | None) -> tuple[str, bool]:
    """The interpreter for a version or a path, and whether it has no packages yet."""
    if not name or not is_python_version(name):
        named = command.with_options(f"--python={name}") if name else command
        return base_python(config, named), False
    if name in config.project.toolchain.python_versions:
        hermetic = config._replace(
            settings=replace(config.settings, python=None, python_version=name)
        )
        return choose_python(hermetic, None, choose_accelerator(config)), False
    return str(install_bare_python(config, name) / "bin" / "python3"), True


def _packages(config: Config, command: JobCommand) -> list[str]:
    if command.name == "bench":
        return ["google-benchmark", "absl-py", "pytest", *config.project.bench.requirements]
    for_jax_tests = ["absl-py", "hypothesis"] if command.has_flag("--jax-tests") else []
    return ["pytest", *for_jax_tests, *config.project.suite.requirements]


def is_python_version(text: str) -> bool:
    try:
        return bool(values.python_version(text))
    except ValueError:
        return False


def mismatch(variant: Variant, software: Mapping[str, str]) -> str:
    """How the software that a job recorded differs from its variant's, if it does."""
    if variant.jax and software.get("jax") != variant.jax:
        return f"It was to run on jax {variant.jax}, and ran on {software.get('jax', 'none')}."
    if variant.xla and not software.get("xla", "").startswith(variant.xla):
        return f"It was to run on XLA {variant.xla}, and ran on {software.get('xla', 'none')}."
    wanted = re.match(r"3\.\d+", variant.python or "")
    if wanted and not f"{software.get('python', wanted[0])}.".startswith(f"{wanted[0]}."):
        return f"It was to run on Python {variant.python}, and ran on {software['python']}."
    return ""
