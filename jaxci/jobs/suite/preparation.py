"""All that comes before a suite's first test: interpreter, leases, and proof of the backend."""

import os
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
from jaxci.host.console import say
from jaxci.host.machine import measure
from jaxci.jobs.suite.request import Request
from jaxci.jobs.suite.site import Question, Site
from jaxci.model import Accelerator, Need
from jaxci.suite import backend
from jaxci.suite.jax_tests import fetch_jax_tests
from jaxci.suite.messages import Backend, Report, Setup
from jaxci.suite.seat import Limits
from jaxci.suite.worker import Recipe
from jaxci.toolchain.interpreter import choose_python, fresh_environment
from jaxci.wheels.output import describe as describe_wheels


class Prepared(NamedTuple):
    site: Site
    backend: Backend
    software: dict[str, str]
    notices: list[str]


class _SmokeWatcher:
    def __init__(self) -> None:
        self._said = False

    def tick(self, waiting: bool) -> None:
        if waiting and not self._said:
            self._said = True
            say("waiting for devices; `jaxci doctor` shows who holds them")

    def bad_exit(self, ending: Report) -> None:
        """The workers will show it again, where there is a run to note it in."""


def prepare(config: Config, request: Request, session: Session, cwd: Path) -> Prepared:
    if request.jax_tests:  # The smoke test must not see what lies here, since the tests will not.
        cwd = session.directory
    site, wanted = _site(config, request, session, cwd)
    smoke = site.within(cwd, smoke_test=True, cache="try" if request.compilation_cache else "")
    question = Question()
    with smoke.crew(Need(), _SmokeWatcher()) as crew:
        crew.work(question)
    found = question.answer
    if not isinstance(found, Backend):
        raise backend.failed_smoke_test(wanted, question.ending)
    backend.check(found, wanted, site.recipe.python)
    software = backend.software(found, site.recipe.environment)
    if request.wheels:
        software["wheels"] = describe_wheels(request.wheels)
    notices = [] if found.jax else ["The interpreter has no jax, so no backend was checked."]
    cache = _compilation_cache(site, found, software) if found.cacheable else ""
    if request.compilation_cache and not cache:
        notices.append("This backend cannot store what it compiles, so no cache is used.")
    paths = list(request.paths)
    if request.jax_tests:
        cwd = fetch_jax_tests(config, found.jax)
        paths = [p if (cwd / p.partition("::")[0]).exists() else f"tests/{p}" for p in paths]
        paths = paths or ["tests"]
    site = site.within(cwd, cache=cache, arguments=[*paths, *request.arguments])
    return Prepared(site, found, software, notices)


def _site(config: Config, request: Request, session: Session, cwd: Path) -> tuple[Site, str]:
    settings, environment = config.settings, without_secrets(config.environment)
    wanted = backend.named_backend(request.plugin, request.platform, environment)
    detected = choose_accelerator(config)
    accelerator = _agreed(config, wanted, detected)
    python = choose_python(config, request.python, None if request.fresh_env else accelerator)
    if request.fresh_env:
        home = session.directory / "environment"
        python = fresh_environment(config, python, accelerator, home, list(request.wheels))
        environment.pop("PYTHONPATH", None)
        environment["PYTHONSAFEPATH"] = "1"  # The installed project, not its source tree.
    if not wanted.name:
        wanted = backend.installed_backend(python, environment, cwd, detected)
    config = config._replace(settings=replace(settings, accelerator=wanted.accelerator(detected)))
    ledger = open_ledger(settings.lock_dir)
    pool = open_pool(config, ledger)
    environment |= wanted.variables
    if "JAXCI_ENABLE_X64" in settings.given:
        environment["JAX_ENABLE_X64"] = str(int(settings.enable_x64))
    setup = Setup(
        [], config.project.test.multi_tag, settings.host_memory_per_test, wanted.variables
    )
    launcher, scratch = session.launcher_command(), session.directory
    recipe = Recipe(launcher, python, cwd, environment, scratch, setup, request.keep_hlo)
    timeout, patience = request.timeout, settings.device_timeout
    limits = Limits(timeout, start=max(timeout, patience), exit=min(timeout, patience))
    room = measure().room_for_tests(settings.host_memory_per_test)
    jobs = request.jobs or settings.local_test_jobs or room
    kind = pool.inventory.accelerator
    name = wanted.name or ("" if kind is Accelerator.SIMULATED else kind.value)
    return Site(config, pool, ledger, session, recipe, limits, jobs), name


def _agreed(
    config: Config, wanted: backend.Wanted, detected: Accelerator | None
) -> Accelerator | None:
    accelerator, named = wanted.accelerator(detected), config.settings.accelerator
    if named and named is not Accelerator.SIMULATED and accelerator is not named:
        raise UsageError(
            f"JAXCI_ACCELERATOR is {named}, and the platform is {wanted.name}.",
            "Make them agree. The platform comes from --platform or JAX_PLATFORMS.",
        )
    return accelerator


def _compilation_cache(site: Site, found: Backend, software: dict[str, str]) -> str:
    """JAX's own key knows nothing of a plugin's build, or of the CPU that code was made for."""
    flags = [
        f"{n}={v}" for n, v in site.recipe.environment.items() if n.endswith(("XLA_FLAGS", "_ARGS"))
    ]
    with open("/proc/cpuinfo") as cpus:
        features = next((line for line in cpus if line.startswith(("flags", "Features"))), "")
    key = digest(repr(software), found.device_kind, *sorted(flags), platform.machine(), features)
    return os.fspath(Cache(site.config.settings.cache_dir).directory(f"compiled/{key}"))
