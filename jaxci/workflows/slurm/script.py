"""The batch script, which runs one shard of the suite."""

import shlex
from pathlib import Path

from jaxci.config.load import Config
from jaxci.suite.request import SuiteRequest
from jaxci.workflows.processes import step_command

# Each shard gets its own, or they are for the merged run alone.
_NOT_FORWARDED = ("paths", "arguments", "shard", "resume", "results_dir", "passing", "failing")


def shard_options(request: SuiteRequest) -> list[str]:
    """The request as options of `jaxci suite`, whose names are those of its fields."""
    words = [f"--only={path}" for path in request.paths]
    for name, value in request._asdict().items():
        if name in _NOT_FORWARDED or value == SuiteRequest._field_defaults[name]:
            continue
        flag = f"--{name.replace('_', '-')}"
        text = "=".join(map(str, value)) if isinstance(value, tuple) else value
        words.append(flag if value is True else f"{flag}={text}")
    return [*words, "--", *request.arguments]


def batch_script(config: Config, request: SuiteRequest, shards: int, directory: Path) -> str:
    """The script for sbatch's stdin. It is not stored, as pytest's arguments may hold a secret."""
    own, start = shlex.quote(str(directory)), shlex.quote(str(config.started_in))
    # Slurm would start the job in /tmp if it cannot enter the directory.
    return f"""#!/bin/sh
ls -d {own} >/dev/null && cd {start} || exit
exec {shlex.join(step_command(["suite", "--resume"]))} \\
  --shard="$SLURM_ARRAY_TASK_ID/{shards}" --results-dir={own}/"$SLURM_ARRAY_TASK_ID" \\
  {shlex.join(shard_options(request))}
"""
