"""Every `JAXCI_*` variable, defined once."""

import os
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from jaxci.config import values
from jaxci.errors import UsageError
from jaxci.model import Accelerator, Waiver
from jaxci.redaction import redacted, redacted_arguments

# A URL in one of these can hold a token.
_MIRRORS = (
    "JAXCI_CONDA_CHANNEL",
    "JAXCI_JAX_REMOTE",
    "JAXCI_XLA_REMOTE",
    "JAXCI_JAX_NIGHTLY_INDEX",
)


class Variable(NamedTuple):
    name: str
    parse: Callable[[str], object]
    default: str  # Empty if there is none, or if it depends on the machine.
    unset: str  # What an empty default means, in words.
    help: str


def _variable(
    name: str, parse: Callable[[str], object], help: str, default: str = "", unset: str = "unset"
) -> Any:
    return field(metadata={"variable": Variable(f"JAXCI_{name}", parse, default, unset, help)})


@dataclass(frozen=True)
class Settings:
    repository: Path | None = _variable(
        "JAX_GIT_DIR", values.path, "The repository to work in.", unset="the current repository"
    )
    cache_dir: Path = _variable(
        "CACHE_DIR",
        values.path,
        "Where jaxci installs tools. A Bazel that it installed also keeps its output here.",
        unset="$XDG_CACHE_HOME/jaxci, or ~/.cache/jaxci",
    )
    bazel: str | None = _variable(
        "BAZEL", str, "The Bazel or bazelisk to run.", unset="found on PATH, or installed"
    )
    bazel_output_base: Path | None = _variable(
        "BAZEL_OUTPUT_BASE", values.path, "Bazel's --output_base.", unset="Bazel's choice"
    )
    conda_channel: str = _variable(
        "CONDA_CHANNEL", str, "Where tools come from: a channel name or mirror URL.", "conda-forge"
    )
    python_version: str | None = _variable(
        "HERMETIC_PYTHON_VERSION",
        values.python_version,
        "The Python version that Bazel builds and tests with.",
        unset="python3's version, or the nearest that has a lock file",
    )
    python: str | None = _variable(
        "PYTHON",
        str,
        "The Python of `jaxci suite`, `jaxci compile` and benchmark files.",
        unset="the hermetic Python, else python3",
    )
    jax_version: str | None = _variable(
        "JAX_VERSION",
        values.jax_version,
        "Which JAX `jaxci suite --fresh-env` installs: latest, a version, or wheels.",
        unset="wheels if JAXCI_OUTPUT_DIR is set, else latest",
    )
    output_dir: Path | None = _variable(
        "OUTPUT_DIR",
        values.path,
        "Where wheels are built to, and read from.",
        unset="dist in the repository",
    )
    artifact_type: str = _variable(
        "ARTIFACT_TYPE",
        values.one_of("default", "nightly", "release"),
        "The kind of version that wheels get: default, nightly or release.",
        "default",
    )
    wheel_rc_version: str | None = _variable(
        "WHEEL_RC_VERSION",
        values.release_candidate,
        "A suffix, such as rc1, that marks release wheels as candidates.",
    )
    bench_history: Path | None = _variable(
        "BENCH_HISTORY", values.path, "Where benchmark history is kept.", unset="in the cache"
    )
    jax_remote: str = _variable(
        "JAX_REMOTE",
        str,
        "The git remote that `jaxci suite --jax-tests` fetches from.",
        "https://github.com/jax-ml/jax",
    )
    jax_nightly_index: str | None = _variable(
        "JAX_NIGHTLY_INDEX", str, "The URL of the package index with JAX's nightly builds."
    )
    xla_git_dir: Path | None = _variable(
        "XLA_GIT_DIR",
        values.path,
        "An XLA checkout to use in place of the pin. jaxci never changes it.",
    )
    xla_commit: str | None = _variable(
        "XLA_COMMIT",
        values.revision,
        "The XLA commit to use, from JAXCI_XLA_GIT_DIR if that is set, else from the remote.",
    )
    clone_main_xla: bool = _variable(
        "CLONE_MAIN_XLA",
        values.boolean,
        "Whether to use XLA's main branch. A named commit or checkout comes first.",
        "0",
    )
    xla_remote: str | None = _variable(
        "XLA_REMOTE",
        str,
        "The git remote of XLA.",
        unset="the pin's remote, else openxla/xla on GitHub",
    )
    xla_apply_patches: bool | None = _variable(
        "XLA_APPLY_PATCHES",
        values.boolean,
        "Whether the repository's XLA patches are applied.",
        unset="only to the pinned commit",
    )
    cuda_version: str = _variable(
        "CUDA_VERSION", values.cuda_version, "CUDA's major version: 12 or 13.", "12"
    )
    compute_capabilities: tuple[str, ...] | None = _variable(
        "CUDA_COMPUTE_CAPABILITIES",
        values.compute_capabilities,
        "The GPU architectures to compile for, such as 8.9,9.0.",
        unset="the detected GPUs' in `jaxci test`, else 8.0,8.9,9.0",
    )
    build_jaxlib: str = _variable(
        "BUILD_JAXLIB",
        values.one_of("true", "false", "wheel"),
        "The value of {build_jaxlib} in jaxci.toml's Bazel flags: true, false or wheel.",
        "true",
    )
    build_jax: str = _variable(
        "BUILD_JAX",
        values.one_of("true", "false", "wheel"),
        "The value of {build_jax} in jaxci.toml's Bazel flags: true, false or wheel.",
        "true",
    )
    enable_x64: bool = _variable(
        "ENABLE_X64", values.boolean, "Whether tests run with 64-bit types (JAX_ENABLE_X64).", "0"
    )
    accelerator: Accelerator | None = _variable(
        "ACCELERATOR",
        values.accelerator,
        "The kind of device: auto, simulated, cuda, rocm, tpu, or a vendor from jaxci.toml.",
        "auto",
    )
    accelerator_count: int | None = _variable(
        "ACCELERATOR_COUNT",
        values.count,
        "How many devices to use, starting with the first.",
        unset="all that are visible, or 4 simulated ones",
    )
    max_tests_per_gpu: int | None = _variable(
        "MAX_TESTS_PER_GPU",
        values.count_or("auto"),
        "How many tests may share one device, if its memory allows. auto means no limit.",
        "12",
    )
    gpu_memory_per_test: int = _variable(
        "GPU_MEMORY_PER_TEST",
        values.size,
        "The device memory leased to a test that does not say what it needs.",
        unset="test.device_memory, else 2GiB",
    )
    assumed_gpu_memory: int = _variable(
        "ASSUMED_GPU_MEMORY",
        values.size,
        "The memory of a simulated device, and of a real one that does not report it.",
        "16GiB",
    )
    host_memory_per_test: int = _variable(
        "HOST_MEMORY_PER_TEST",
        values.size,
        "The host RAM for each running test. A suite replaces a worker that uses more.",
        "6GiB",
    )
    local_test_jobs: int | None = _variable(
        "LOCAL_TEST_JOBS",
        values.count,
        "How many tests run at once, if the devices have room for them.",
        unset="what the cores and RAM allow",
    )
    max_test_output: int = _variable(
        "MAX_TEST_OUTPUT",
        values.size,
        "The disk space for one running test's output. A Bazel test that prints more is killed.",
        "256MiB",
    )
    waivers: frozenset[Waiver] | None = _variable(
        "ALLOW", values.waivers, f"Evidence checks to turn off: {', '.join(Waiver)}."
    )
    run_environment: str | None = _variable(
        "RUN_ENVIRONMENT",
        values.digest,
        "Set by rerun commands, to restore the run's other variables from a private file.",
    )
    lock_dir: Path = _variable(
        "LOCK_DIR",
        values.path,
        "Where leases are recorded. Everyone who shares the devices must use the same one.",
        "/var/tmp/jaxci-locks",
    )
    device_timeout: float = _variable(
        "DEVICE_TIMEOUT",
        values.seconds,
        "The seconds that a device tool or health probe may take.",
        "30",
    )
    slurm_args: tuple[str, ...] | None = _variable(
        "SLURM_ARGS",
        values.words,
        "The sbatch options for `jaxci suite --slurm`, such as the partition, GPUs and time.",
    )
    compilation_cache_size: int = _variable(
        "COMPILATION_CACHE_SIZE",
        values.size,
        "The size limit of the suites' compilation cache.",
        "10GiB",
    )
    disk_cache_size: int = _variable(
        "DISK_CACHE_SIZE",
        values.size_or_zero,
        "The size limit of Bazel's disk cache. 0 turns the cache off.",
        "10GiB",
    )
    remote_cache: str | None = _variable(
        "REMOTE_CACHE",
        values.endpoint("grpc", "grpcs", "http", "https"),
        "The URL of a remote cache for Bazel.",
    )
    write_to_remote_cache: bool = _variable(
        "WRITE_TO_BAZEL_REMOTE_CACHE",
        values.boolean,
        "Whether to upload local results to the remote cache.",
        "0",
    )
    remote_executor: str | None = _variable(
        "REMOTE_EXECUTOR", values.endpoint("grpc", "grpcs"), "The URL of a remote executor."
    )
    remote_execution: bool = _variable(
        "BUILD_ARTIFACT_WITH_RBE", values.boolean, "Whether to build on the remote executor.", "0"
    )
    remote_tests: bool = _variable(
        "REMOTE_TESTS",
        values.boolean,
        "Whether Bazel's tests run on the remote executor, not on this machine's devices.",
        "0",
    )
    remote_queue_timeout: float = _variable(
        "REMOTE_QUEUE_TIMEOUT",
        values.seconds,
        "The seconds after which jaxci gives up if no remote worker takes any action.",
        "600",
    )
    remote_instance: str | None = _variable("REMOTE_INSTANCE", str, "The remote instance's name.")
    remote_header: tuple[str, str] | None = _variable(
        "REMOTE_HEADER",
        values.header,
        "A NAME=VALUE header, such as a token, for the remote cache and executor.",
    )
    credential_helper: str | None = _variable(
        "REMOTE_CREDENTIAL_HELPER",
        str,
        "A Bazel credential helper, in place of JAXCI_REMOTE_HEADER.",
    )
    tls_certificate: Path | None = _variable(
        "REMOTE_TLS_CERTIFICATE",
        values.path,
        "The CA certificate that verifies the remote cache and executor.",
        unset="the system's",
    )
    tls_client_certificate: Path | None = _variable(
        "REMOTE_TLS_CLIENT_CERTIFICATE", values.path, "This machine's certificate, for mutual TLS."
    )
    tls_client_key: Path | None = _variable(
        "REMOTE_TLS_CLIENT_KEY", values.path, "The private key of this machine's certificate."
    )
    nightly_state: Path | None = _variable(
        "NIGHTLY_STATE", values.path, "Where nights are kept.", unset="in ~/.local/state/jaxci"
    )
    halt: str = _variable(
        "HALT",
        values.halt_mode,
        "When `jaxci halt` waits: never, always, on-retry or on-error.",
        "never",
    )
    halt_timeout: float = _variable(
        "HALT_TIMEOUT",
        values.seconds,
        "The seconds that `jaxci halt` waits for someone to connect.",
        "600",
    )
    halt_hint: str | None = _variable(
        "HALT_HINT",
        str,
        "Tells people how to reach a halted job. It may hold {host} and {command}.",
        unset="On {host}, run: {command}",
    )
    halt_dir: Path = _variable(
        "HALT_DIR", values.path, "Where `jaxci halt` makes the directory for its socket.", "/tmp"
    )
    given: Mapping[str, str] = field(default_factory=dict)  # The variables that are set.

    def allows(self, waiver: Waiver) -> bool:
        return waiver in (self.waivers or ())

    @property
    def names_xla(self) -> bool:
        """Whether a variable asks for another XLA than the pin."""
        return bool(self.xla_git_dir or self.xla_commit or self.clone_main_xla)


VARIABLES: dict[str, Variable] = {
    f.name: f.metadata["variable"] for f in fields(Settings) if f.metadata
}

# They can hold credentials, so they are neither shown nor passed on to Bazel or to tests.
SECRET = ("JAXCI_REMOTE_HEADER", "JAXCI_REMOTE_CACHE", "JAXCI_REMOTE_EXECUTOR")
# Through these a test could act as the workflow.
_GITHUB_CREDENTIALS = tuple(
    f"GITHUB_{name}" for name in ("TOKEN", "OUTPUT", "ENV", "PATH", "STATE", "STEP_SUMMARY")
)


def load_settings(environment: Mapping[str, str]) -> Settings:
    names = [variable.name for variable in VARIABLES.values()]
    given = {name: text for name in names if (text := environment.get(name, "").strip())}
    parsed: dict[str, Any] = {
        attribute: _parse(variable, given.get(variable.name, variable.default))
        for attribute, variable in VARIABLES.items()
    }
    parsed["cache_dir"] = parsed["cache_dir"] or _default_cache(environment)
    parsed["gpu_memory_per_test"] = parsed["gpu_memory_per_test"] or values.size("2GiB")
    return Settings(**parsed, given=given)


def _parse(variable: Variable, text: str) -> object:
    try:
        return variable.parse(text) if text else None
    except ValueError as expected:
        shown = "" if variable.name in SECRET else f"={redacted(text)[:200]!r}"
        raise UsageError(
            f"{variable.name}{shown} is not valid.", f"Set it to {expected}, or unset it."
        ) from None


def _default_cache(environment: Mapping[str, str]) -> Path:
    base = environment.get("XDG_CACHE_HOME", "")
    home = environment.get("HOME") or os.path.expanduser("~")
    return Path(base if os.path.isabs(base) else f"{home}/.cache", "jaxci")


def without_secrets(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if name not in SECRET + _GITHUB_CREDENTIALS
    }


def shown_values(settings: Settings) -> dict[str, str]:
    """Each variable's text, with whatever could be a credential left out."""
    shown = {v.name: settings.given.get(v.name, v.default) for v in VARIABLES.values()}
    for name in _MIRRORS:
        if "://" in settings.given.get(name, ""):
            shown[name] = "(a URL, not shown)"
    if settings.slurm_args:
        shown["JAXCI_SLURM_ARGS"] = shlex.join(redacted_arguments(settings.slurm_args))
    for name in settings.given.keys() & SECRET:
        is_plain = name != "JAXCI_REMOTE_HEADER" and "@" not in shown[name]
        shown[name] = shown[name] if is_plain else "(not shown)"
    return shown
