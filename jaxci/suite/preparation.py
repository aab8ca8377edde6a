"""All that comes before a suite's first test: interpreter, leases, and proof of the backend."""

import platform
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from jaxci.config.load import Config
from jaxci.config.settings import without_secrets
from jaxci.devices.discovery import choose_accelerator
from jaxci.devices.lockdir import open_ledger
from jaxci.devices.pool import open_pool
from jaxci.devices.session import Session
from jaxci.errors import UsageError
from jaxci.host.cache import Cache, digest
from jaxci.host.machine import measure
from jaxci.job.interpreter import choose_python, fresh_environment, fresh_variables
from jaxci.model import Accelerator, Need, Waiver
from jaxci.suite import backend
from jaxci.suite.build import BuildFingerprint
from jaxci.suite.compilation_cache import CompilationCache, LastingCache
from jaxci.suite.forking import ForkServer
from jaxci.suite.jax_tests import HELPERS, fetch_jax_tests
from jaxci.suite.messages import Backend, Role, Setup
from jaxci.suite.request import SuiteRequest
from jaxci.suite.slot import Timeouts
from jaxci.suite.worker import DUMP_SIGNAL, WorkerSpec
from jaxci.suite.worker_host import Query, WaitMonitor, WorkerHost
from jaxci.toolchain.python import choose_version
from jaxci.wheels.output import describe as describe_wheels
from jaxci.wheels.output import output_directory, wheels_for


class PreparedSuite(NamedTuple):
    host: WorkerHost
    backend: Backend
    build: BuildFingerprint
    compilation_cache: CompilationCache | None
    software: dict[str, str]
    notices: list[str]


def prepare(
    config: Config, request: SuiteRequest, session: Session, forks: ForkServer, cwd: Path
) -> PreparedSuite:
    if request.jax_tests:  # The smoke test must not see what lies here, since the tests will not.
        cwd = session.directory
    wheels = wheels_for(output_directory(config), choose_version(config)) if request.wheels else {}
    host, wanted = _worker_host(config, request, list(wheels), session, forks, cwd)
    if not (request.no_fork or request.keep_hlo):  # JAX reads where to dump as it is imported.
        _start_fork_server(host)
    found = _smoke_test(host, wanted, _wants_cache(request))
    environment = host.spec.environment
    build = BuildFingerprint(
        Cache(config.settings.cache_dir), found, environment, session.directory
    )
    software = backend.software(found, environment) | build.software
    if wheels:
        software["wheels"] = describe_wheels(wheels)
    notices = [] if found.jax else ["The interpreter has no jax, so no backend was checked."]
    cache = _compilation_cache(host, request, found, software, build) if found.cacheable else None
    if request.compilation_cache and not cache:
        notices.append("This backend cannot store what it compiles, so no cache is used.")
    paths = list(request.paths)
    if request.jax_tests:
        cwd = fetch_jax_tests(config, found.jax, host.spec.python)
        paths = [p if (cwd / p.partition("::")[0]).exists() else f"tests/{p}" for p in paths]
    typed = [*(paths if request.paths_are_typed else ()), *request.arguments]
    paths = paths or (["tests"] if request.jax_tests else [])
    host = host._replace(spec=host.spec._replace(cwd=cwd, paths=paths)).with_setup(
        arguments=[*paths, *request.arguments],
        typed=typed,
        backend=found.name,
        cache=str(cache.path) if cache else "",
        cache_is_asked_for=request.compilation_cache,
        source_tree=str(config.root) if request.fresh_env else "",
        jax_test_helpers=str(cwd / HELPERS) if request.jax_tests else "",
    )
    return PreparedSuite(host, found, build, cache, software, notices)


def _wants_cache(request: SuiteRequest) -> bool:
    """With --keep-order, a failed test cannot run again by itself to be confirmed without it."""
    return request.compilation_cache or not (request.no_compilation_cache or request.keep_order)


def _start_fork_server(host: WorkerHost) -> None:
    """With the variables of a lease, but for no device."""
    spec, visibility = host.spec, host.pool.spec_for(Need()).visibility
    environment = visibility.apply(dict(spec.environment), [], [], False) | spec.setup.variables
    host.forks.start(spec.python, environment, spec.cwd, DUMP_SIGNAL, host.timeouts.start)


def _smoke_test(host: WorkerHost, wanted: str, try_cache: bool) -> Backend:
    def clear_suspects() -> None:  # The smoke test that follows a killed one is itself a probe.
        for device in host.session.suspects():
            host.session.settle(device, broken=False)

    query, monitor = Query(Role.SMOKE_TEST), WaitMonitor(clear_suspects)
    with host.with_setup(cache="try" if try_cache else "").workers(Need(), monitor) as pool:
        pool.work(query)
    found = query.answer
    if not isinstance(found, Backend):
        raise backend.failed_smoke_test(wanted, query.ending)
    backend.check(found, wanted, host.spec.python)
    may_compute_anywhere = host.config.settings.allows(Waiver.CPU_ONLY)
    if found.name not in ("", "cpu") and not (found.is_watched or may_compute_anywhere):
        raise UsageError(
            f"jaxci cannot see where jax {found.jax} runs a computation, so no pass would show "
            f"that {found.name} works.",
            "Use a newer jaxci, or run without that evidence with JAXCI_ALLOW=cpu-only.",
        )
    return found


def _worker_host(
    config: Config,
    request: SuiteRequest,
    wheels: list[Path],
    session: Session,
    forks: ForkServer,
    cwd: Path,
) -> tuple[WorkerHost, str]:
    settings, environment = config.settings, without_secrets(config.environment)
    detected = choose_accelerator(config)
    wanted = backend.requested_backend(config, request.plugin, request.platform, detected)
    accelerator = _accelerator_for(config, wanted, detected)
    python = choose_python(config, request.python, None if request.fresh_env else accelerator)
    if request.fresh_env:
        home = session.directory / "environment"
        python = fresh_environment(config, python, accelerator, home, wheels)
        environment.pop("PYTHONPATH", None)
        environment |= fresh_variables(config, wheels)
    if not wanted.name:
        wanted = backend.installed_backend(python, environment, cwd, detected)
    config = config._replace(settings=replace(settings, accelerator=wanted.accelerator(detected)))
    ledger = open_ledger(settings.lock_dir)
    pool = open_pool(config, ledger, probed=True)
    environment |= wanted.variables
    # A set's order follows the hash seed, and decides which parameters a numbered test gets.
    if not environment.get("PYTHONHASHSEED", "").strip().isdigit():
        environment["PYTHONHASHSEED"] = "0"
    if "JAXCI_ENABLE_X64" in settings.given:
        environment["JAX_ENABLE_X64"] = str(int(settings.enable_x64))
    setup = Setup(
        [], config.project.test.multi_tag, settings.host_memory_per_test, wanted.variables
    )
    launcher, scratch = session.launcher_command(), session.directory
    spec = WorkerSpec(launcher, python, cwd, environment, scratch, setup, request.keep_hlo)
    timeout, patience = request.timeout, settings.device_timeout
    # A session that does not end fails the run, so its hooks get as long as a test does.
    to_exit = min(timeout, patience) if settings.allows(Waiver.SESSION_FAILURE) else timeout
    timeouts = Timeouts(timeout, start=max(timeout, patience), exit=to_exit)
    room = measure().room_for_tests(settings.host_memory_per_test)
    jobs = request.jobs or settings.local_test_jobs or room
    kind = pool.inventory.accelerator
    name = wanted.name or ("" if kind is Accelerator.SIMULATED else pool.vendor.platform)
    return WorkerHost(config, pool, ledger, session, spec, timeouts, jobs, forks), name


def _accelerator_for(
    config: Config, wanted: backend.RequestedBackend, detected: Accelerator | None
) -> Accelerator | None:
    accelerator, named = wanted.accelerator(detected), config.settings.accelerator
    if named and named is not Accelerator.SIMULATED and accelerator is not named:
        raise UsageError(
            f"JAXCI_ACCELERATOR is {named}, and the platform is {wanted.name}.",
            "Make them agree. The platform comes from --platform or JAX_PLATFORMS.",
        )
    return accelerator


def _compilation_cache(
    host: WorkerHost,
    request: SuiteRequest,
    found: Backend,
    software: dict[str, str],
    build: BuildFingerprint,
) -> CompilationCache:
    """JAX's own key knows nothing of a plugin's build, or of the CPU that code was made for."""
    flags = [
        f"{n}={v}" for n, v in host.spec.environment.items() if n.endswith(("XLA_FLAGS", "_ARGS"))
    ]
    with open("/proc/cpuinfo") as cpus:
        features = next((line for line in cpus if line.startswith(("flags", "Features"))), "")
    key = digest(repr(software), found.device_kind, *sorted(flags), platform.machine(), features)
    limit = host.config.settings.compilation_cache_size
    if request.compilation_cache:
        root = Cache(host.config.settings.cache_dir).directory("compiled")
        return LastingCache(root / key, root, limit, build)
    root = request.shared_cache or host.session.directory / "compiled"
    return CompilationCache(root / f"programs-{key}", root, limit)
