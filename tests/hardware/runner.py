"""Finds the device, runs each check within its share of the time, and keeps the report."""

import platform
import time

import pytest

from hardware import machine
from hardware.commands import Commands, OutOfTime
from hardware.layout import HERE, ROOT
from hardware.report import Check, Report, Status
from jaxci import __version__
from jaxci.errors import MachineError
from jaxci.host import git
from jaxci.host.files import write_atomically
from jaxci.results.exit_codes import Exit
from jaxci.text import commit_words, printable, shorten

_USUAL_SECONDS = 450


def time_limit(expected, later, left, scale=1):
    """A check may overrun, but not into the time that the later ones are expected to take."""
    most = scale * (3 * expected + 45)
    return min(most, max(left - later, left * expected / (expected + later)))


def _name(item):
    topic, rest = (name.removeprefix("test_") for name in (item.path.stem, item.name))
    return f"{topic}: {rest.replace('_', ' ')}"


def _expected_seconds(item):
    return item.get_closest_marker("seconds").args[0]


class Runner:
    """A pytest plugin. It saves the report after each check, so a kill loses only one."""

    __name__ = "hardware"

    def __init__(self, report, path, scratch, seconds):
        self.report = report
        self._path = path
        self._scratch = scratch
        self._started = time.monotonic()
        self._seconds = seconds
        self._device = self._commands = None
        self._environment = {}

    def save(self):
        self.report.facts["Took"] = f"{time.monotonic() - self._started:.0f} s"
        write_atomically(self._path, self.report.markdown())

    def commands(self, environment, expected, later):
        left = self._started + self._seconds - time.monotonic()
        seconds = time_limit(expected, later, left, max(1, self._seconds / _USUAL_SECONDS))
        directory = self._scratch / f"check-{len(list(self._scratch.glob('check-*')))}"
        return Commands(directory, environment | {"JAXCI_LOCK_DIR": directory / "locks"}, seconds)

    def run_checks(self, device, environment, arguments):
        self._device, self._environment = device, environment | device.variables()
        self.report.gpu = device.name if device.is_gpu else ""
        pytest.register_assert_rewrite("hardware.suites")
        # Without pytest's terminal, whose "passed" would not say on what.
        status = pytest.main([*arguments, "-p", "no:terminal", "--capture=no"], plugins=[self])
        if status == pytest.ExitCode.INTERRUPTED:
            raise KeyboardInterrupt
        if status in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERNAL_ERROR):
            self.report.obstacle = Check(notes=[f"pytest ended with {status.name}; see stderr"])

    @pytest.fixture
    def device(self):
        return self._device

    @pytest.fixture
    def scratch(self):
        """A directory that all checks share."""
        return self._scratch

    @pytest.fixture
    def run(self, request):
        items = request.session.items
        own, *later = map(_expected_seconds, items[items.index(request.node) :])
        self._commands = self.commands(self._environment, own, sum(later))
        if self._commands.seconds_left() <= 0:
            pytest.skip("no time was left")
        yield self._commands
        self._commands.stop_all()

    def pytest_itemcollected(self, item):
        self.report.checks[_name(item)] = Check()

    def pytest_collectreport(self, report):
        if report.failed:
            self.report.checks[report.nodeid] = Check(Status.FAILED, details=[report.longreprtext])

    def pytest_runtest_setup(self, item):
        self._commands = None
        self.save()
        if item.get_closest_marker("needs_gpu") and not self._device.is_gpu:
            self.report.checks[_name(item)].status = Status.NEEDS_GPU
            pytest.skip()

    def pytest_runtest_makereport(self, item, call):
        check, error = self.report.checks[_name(item)], call.excinfo
        check.seconds += call.duration
        if self._commands and call.when == "call":
            check.notes += self._commands.notes
        if error and error.errisinstance(pytest.skip.Exception):
            check.notes += filter(None, [error.value.msg])
        elif error:
            check.status = Status.TIMED_OUT if error.errisinstance(OutOfTime) else Status.FAILED
            check.notes.append(error.exconly())
            check.details.append(str(item.repr_failure(error)))
            check.details += self._commands.transcripts() if self._commands else []
        elif call.when == "call":
            check.status = self.report.success()
        if call.when == "teardown":
            _say(f"{check.status:<21}{check.seconds:4.0f} s  {_name(item)}", *check.notes)


def _say(line, *notes):
    short = [shorten(" ".join(printable(note).split()), 300) for note in notes]
    print(line, *(f"    {note}" for note in short), sep="\n", flush=True)


def _find_device(runner, environment, rehearse):
    """Returns None if there is none, and the report then says why."""
    run, facts = runner.commands(environment, expected=25, later=0), runner.report.facts
    commit = commit_words(*git.describe(ROOT, {"PATH": environment["PATH"]}))
    facts["jaxci"] = f"{__version__}, commit {commit or 'unknown'}"
    facts["Host"] = f"Python {platform.python_version()}, {platform.platform()}"
    try:
        device, jax = machine.find_simulated(run) if rehearse else machine.find_gpu(run)
    except (MachineError, OutOfTime) as error:
        runner.report.obstacle = Check(notes=[str(error)], details=run.transcripts())
        return None
    finally:
        run.stop_all()
    facts["JAX"] = jax["software"]
    facts["Device"] = f"{device.name}, {device.memory} MiB, driver {device.driver or 'none'}"
    return device


def check_hardware(options, scratch):
    report = Report(facts={"Started": time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())})
    runner = Runner(report, options.report.absolute(), scratch, options.seconds)
    environment = machine.base_environment(options.bundle.resolve(), scratch)
    arguments = [str(HERE), "-k", options.k, "--continue-on-collection-errors"]
    if not options.bazel:
        arguments.append(f"--ignore={HERE / 'test_sandbox.py'}")
    report.facts["Never checked here"] = "several GPUs, MIG" + ("" if options.bazel else ", Bazel")
    try:
        if device := _find_device(runner, environment, options.rehearse):
            _say(f"{report.facts['Device']}; {report.facts['JAX']}")
            runner.run_checks(device, environment, arguments)
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    finally:
        runner.save()
    headline, status = report.verdict()
    _say(f"{headline}: {options.report}", *(report.obstacle.notes if report.obstacle else ()))
    return status
