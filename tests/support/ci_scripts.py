"""Runs JAX's ci/ scripts with a Bazel that only records its arguments."""

import json
import shlex
import subprocess
import sys

from support.device_tools import install_script
from support.wheels import make_wheel

# build/build.py hands most of its flags to Bazel in this file, which .bazelrc imports last.
_CONFIGURED = ".jax_configure.bazelrc"
_RECORDER = f"""
import json, pathlib, sys
log, *arguments = sys.argv[1:]
if arguments == ["--version"]:
    print("bazel", pathlib.Path(".bazelversion").read_text().strip())
else:
    rc = pathlib.Path("{_CONFIGURED}")
    with open(log, "a") as file:
        print(json.dumps([arguments, rc.read_text() if rc.exists() else ""]), file=file)
"""
_PYTHON = shlex.quote(sys.executable)
_STAND_INS = {
    "nvidia-smi": 'case "$*" in *=name*) echo H100; echo H100;; *=memory*) echo 81559;; esac',
    "rocm-sdk": "echo /rocm-sdk",
    "python3": f'exec {_PYTHON} "$@"',
    # No wheel is built, so auditwheel has none to read.
    "python": f'[ "$2" = auditwheel ] && echo manylinux_2_27 || exec {_PYTHON} "$@"',
    # For build/portserver.py. The script ends the process that the file names.
    "portserver": 'sleep 60 >/dev/null 2>&1 & echo $! >"${3#--pidfile=}"',
}


def bazel_commands(checkout, scratch, command, variables):
    """The arguments of each Bazel command that a script runs, in order."""
    log, tools = scratch / "bazel.jsonl", scratch / "script-bin"
    log.write_text("")
    recorder = shlex.join([sys.executable, "-I", "-S", "-c", _RECORDER, str(log)])
    for name, body in {"bazel": f'exec {recorder} "$@"', **_STAND_INS}.items():
        path = install_script(tools, name, body)
    for name in ("jax", "jaxlib", "jax_cuda12_plugin", "jax_cuda12_pjrt"):
        make_wheel(checkout / "dist", name=name)
    # The scripts write git's global settings, so they get a home of their own.
    environment = {"PATH": path, "HOME": str(scratch), "JAXCI_PYTHON": "portserver"}
    environment["PYTHONDONTWRITEBYTECODE"] = "1"
    try:
        done = subprocess.run(
            ["bash", *command],
            cwd=checkout,
            env=environment | variables,
            capture_output=True,
            text=True,
            check=False,
        )
    finally:
        (checkout / _CONFIGURED).unlink(missing_ok=True)
    assert done.returncode == 0, f"{command} exited with {done.returncode}\n{done.stderr[-3000:]}"
    return [_with_configured(*json.loads(line)) for line in log.read_text().splitlines()]


def _with_configured(arguments, rc):
    flags = [word for line in rc.splitlines() for word in shlex.split(line)[1:]]
    after = arguments.index("build") + 1 if flags else 0
    return [*arguments[:after], *flags, *arguments[after:]]
