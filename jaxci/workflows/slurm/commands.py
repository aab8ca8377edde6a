"""Slurm's commands, for the jobs of one run. None of them needs accounting."""

import argparse
import os
import re
from collections.abc import Collection, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.config.settings import without_secrets
from jaxci.devices.vendors import vendors_of
from jaxci.errors import MachineError, UsageError
from jaxci.host.process import ProcessResult, capture
from jaxci.redaction import redacted, scrubbed
from jaxci.workflows.processes import step_environment

_TIMEOUT_SECONDS = 120
_ENDED = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT"),
)
# With one of these, jaxci would lose its jobs or their logs, or the tests their settings.
_RESERVED = (
    *("--array", "-a", "--job-name", "-J", "--output", "-o", "--error", "-e", "--chdir", "-D"),
    *("--clusters", "-M", "--wait", "-W", "--quiet", "-Q", "--export", "--export-file"),
    *("--wrap", "--test-only"),
)
# These would filter what squeue shows and scancel ends, or describe the job or lease that jaxci
# itself runs in.
_NOT_PASSED_ON = re.compile(
    r"(SQUEUE|SCANCEL|SLURMD)_\w+|SBATCH_(WAIT|ERROR)|JAXCI_LEASE\w*|(JAX_)?PORTSERVER_ADDRESS"
    r"|SLURM_(?!CONF|CLUSTERS|JWT)\w+|HIP_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
)
_NO_ANSWER = re.compile(r"Unable to contact|timed out|temporarily|Zero Bytes|configuration source")
_ROW = re.compile(r"^(\d+)\|(\d+)\|(\w+)\|([^|]*)\|(.*)$", re.MULTILINE)


class ArrayTask(NamedTuple):
    """A job of an array, as squeue shows it."""

    array: str
    shard: int
    state: str
    node: str
    reason: str

    @property
    def id(self) -> str:
        return f"{self.array}_{self.shard}"

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED


class SbatchOptions(NamedTuple):
    """The options in JAXCI_SLURM_ARGS."""

    words: Sequence[str]
    excluded: Sequence[str]  # Kept apart, since sbatch obeys only the last --exclude.


def sbatch_options(config: Config) -> SbatchOptions:
    words = config.settings.slurm_args or ()
    for previous, word in pairwise(["", *words]):
        name = word.partition("=")[0] if word.startswith("--") else word[:2]
        if name in _RESERVED or word == "--":
            raise UsageError(
                f"JAXCI_SLURM_ARGS has {name}, which jaxci sets itself or cannot work with.",
                "Leave it out. docs/slurm.md lists these options.",
            )
        if not word.startswith("-") and ("=" in previous or not previous.startswith("-")):
            raise UsageError(
                f"JAXCI_SLURM_ARGS has {redacted(word)!r}, which sbatch would take for a script.",
                "Give only options, such as --partition=gpu --gpus-per-node=1.",
            )
    if config.environment.get("SBATCH_CLUSTERS"):
        raise UsageError(
            "With SBATCH_CLUSTERS, squeue would not show the jobs.", "Set SLURM_CLUSTERS instead."
        )
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-x", "--exclude", nargs="?")
    found, rest = parser.parse_known_args(words)
    return SbatchOptions(rest, [found.exclude] if found.exclude else [])


class Slurm:
    """Finds the run's jobs by their name, which is stored before the first is submitted."""

    def __init__(self, config: Config, name: str) -> None:
        self.name = name
        self._options = sbatch_options(config)
        self._cwd = config.started_in
        self._own = [f"--name={name}", f"--user={os.getuid()}"]
        device_lists = {vendor.hidden_by for vendor in vendors_of(config).values()}
        self._environment = {
            variable: value
            for variable, value in step_environment(without_secrets(config.environment)).items()
            if variable not in device_lists and not _NOT_PASSED_ON.fullmatch(variable)
        }

    def submit(
        self, script: str, shards: Sequence[int], logs: Path, left_out: Collection[str]
    ) -> str:
        """Returns the array's id. A refusal is a UsageError, and no answer a MachineError."""
        is_range = list(shards) == list(range(shards[0], shards[-1] + 1))
        indices = f"{shards[0]}-{shards[-1]}" if is_range else ",".join(map(str, shards))
        command = ["sbatch", "--nodes=1", "--requeue", *self._options.words]
        if excluded := self._excluded(left_out):
            command.append(f"--exclude={excluded}")
        command += [f"--array={indices}", f"--job-name={self.name}", f"--chdir={self._cwd}"]
        command += [f"--output={str(logs).replace('%', '%%')}/%A_%a.log", "--open-mode=append"]
        result = self._run([*command, "--export=ALL", "--parsable"], script)
        if result.ok and (found := re.search(r"^(\d+)(;.*)?$", result.stdout, re.MULTILINE)):
            return found[1]
        if result.status is None or _NO_ANSWER.search(result.stderr):
            raise self._no_answer("sbatch", result)
        raise UsageError(
            f"Slurm refused the jobs: {self._error_text(result)}",
            "Check JAXCI_SLURM_ARGS and the number of shards against the cluster's limits.",
        )

    def tasks(self) -> list[ArrayTask]:
        """All of the run's jobs, in one request. Slurm forgets an ended one after some minutes."""
        options = ["--noheader", "--all", "--array", "--states=all", "--format=%F|%K|%T|%N|%r"]
        result = self._run(["squeue", *self._own, *options])
        if not result.ok:
            raise self._no_answer("squeue", result)
        return [
            ArrayTask(array, int(shard), state, node, "" if reason == "None" else reason)
            for array, shard, state, node, reason in _ROW.findall(result.stdout)
        ]

    def keep_off(self, array: str, left_out: Collection[str]) -> None:
        """Keeps queued jobs off these nodes. If Slurm refuses, they fail there and move on."""
        nodes = self._excluded(left_out)
        self._run(["scontrol", "update", f"JobId={array}", f"ExcNodeList={nodes}"])

    def cancel(self, *filters: str) -> None:
        """Cancels the run's jobs, or those that scancel's `filters` select."""
        if not (result := self._run(["scancel", *self._own, *filters])).ok:
            raise MachineError(
                f"The jobs may still be there, since scancel failed: {self._error_text(result)}",
                f"End them with `scancel --name={self.name}`.",
            )

    def _excluded(self, left_out: Collection[str]) -> str:
        return ",".join([*self._options.excluded, *sorted(left_out)])

    def _run(self, command: Sequence[str], stdin: str | None = None) -> ProcessResult:
        return capture(command, self._environment, _TIMEOUT_SECONDS, self._cwd, stdin)

    def _error_text(self, result: ProcessResult) -> str:
        return scrubbed(result.stderr.strip()[-2000:] or result.explain(), self._options.words)

    def _no_answer(self, program: str, result: ProcessResult) -> MachineError:
        return MachineError(
            f"{program} failed: {self._error_text(result)}",
            "Run this on a login node of a Slurm cluster, where `sinfo` works.",
        )
