"""Watches a run's jobs until every shard has finished, and submits again those that were cut short.

Progress and each shard's end are read from the shared directory. Slurm is asked only about what
that cannot show, and ever less often: its controller serves the whole cluster.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxci.errors import JaxciError, MachineError, UsageError
from jaxci.host.listener import Progress, notify
from jaxci.model import Cause, Problem
from jaxci.results.directory import EVENTS
from jaxci.results.exit_codes import Exit
from jaxci.workflows.processes import last_error
from jaxci.workflows.slurm.commands import ArrayTask, Slurm
from jaxci.workflows.slurm.following import EventFollower
from jaxci.workflows.slurm.starts import Start, last_start, read_start

_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 2.0, 60.0
_SILENCE_SECONDS = 1800.0
_MAX_SETBACKS = 3
_MAX_ANNOUNCED = 100
# A job that is queued for one of these reasons stays so until a person changes something.
_NEVER_STARTS = (
    "BadConstraints",
    "DependencyNeverSatisfied",
    "PartitionConfig",
    "PartitionTimeLimit",
)
_HELD_BY_SLURM = ("launch failed requeued held", "JobHoldMaxRequeue")


@dataclass
class Shard:
    number: int
    directory: Path
    task: ArrayTask | None = None  # Its job, as last seen.
    start: Start | None = None
    events: EventFollower = field(default_factory=EventFollower)
    problem: Problem | None = None  # Why it was given up.
    setbacks: int = 0  # Times in a row that it was cut short with no further test done.
    done_before: int = 0
    was_ending: bool = False  # Its job was already on the way out when this jaxci attached.

    @property
    def is_finished(self) -> bool:
        return bool(self.start and self.start.record.is_finished)

    @property
    def own_start(self) -> Start | None:
        """The last start, if the shard's current job made it."""
        is_own = self.start and self.task and self.start.record.job == self.task.id
        return self.start if is_own else None

    @property
    def is_running(self) -> bool:
        return bool(self.task and self.task.state in ("RUNNING", "COMPLETING"))


class Supervisor:
    def __init__(self, slurm: Slurm, script: str, directory: Path, count: int) -> None:
        self.shards = [Shard(n, directory / str(n)) for n in range(1, count + 1)]
        self.left_out: dict[str, str] = {}  # Nodes, each with what is wrong with it.
        self._slurm = slurm
        self._script = script
        self._directory = directory
        self._announced: set[str] = set()
        self._interval = _FIRST_POLL_SECONDS
        self._began = self._answered = time.monotonic()
        self._next_poll = self._began + self._interval
        self._is_stopped = False

    @property
    def problems(self) -> list[Problem]:
        return [shard.problem for shard in self.shards if shard.problem]

    def _unfinished(self) -> list[Shard]:
        """The shards that are still to run, which leaves out those that were given up."""
        return [shard for shard in self.shards if not shard.is_finished and not shard.problem]

    def attach(self) -> None:
        """Finds the jobs and the results that an earlier jaxci left."""
        live = {task.shard: task for task in self._slurm.tasks() if not task.has_ended}
        for shard in self.shards:
            shard.task, shard.start = live.get(shard.number), last_start(shard.directory)
            shard.was_ending = bool(shard.task and shard.task.state == "COMPLETING")
            if shard.start:
                shard.events.follow(shard.start.directory / EVENTS)
                shard.done_before = shard.events.counts.done
        attached = sum(bool(shard.task) for shard in self._unfinished())
        finished = len(self.shards) - len(self._unfinished())
        notify(f"resuming: {finished} of {len(self.shards)} shards done, {attached} still in Slurm")

    def submit(self) -> None:
        """Submits, as one array, the shards that need a job."""
        if shards := [shard for shard in self._unfinished() if not shard.task]:
            numbers = [shard.number for shard in shards]
            array = self._slurm.submit(self._script, numbers, self._directory, self.left_out)
            for shard in shards:
                shard.task = ArrayTask(array, shard.number, "PENDING", "", "")
                shard.was_ending = False
            notify(f"submitted {len(shards)} of {len(self.shards)} shards as Slurm job {array}")

    def watch(self) -> None:
        """Returns when every shard has finished or was given up, or after a usage error."""
        with Progress() as progress:
            next_read = 0.0
            while self._unfinished() and not self._is_stopped:
                now = time.monotonic()
                # Slurm first: a job that it shows as ended has written all that it will.
                tasks = self._poll() if now >= self._next_poll else None
                if tasks is not None or now >= next_read:
                    for shard in self._unfinished():
                        self._read(shard)
                    if tasks is not None and not self._is_stopped:
                        self._review(tasks)
                    # The file server is shared too. This adds at most 0.5% to a long run.
                    next_read = now + min(10, (now - self._began) / 200)
                    self._show(progress)
                progress.tick()
                if self._unfinished():
                    time.sleep(0.2)

    def _poll(self) -> list[ArrayTask] | None:
        try:
            tasks = self._slurm.tasks()
        except MachineError as error:
            if time.monotonic() - self._answered > _SILENCE_SECONDS:
                for shard in self._unfinished():
                    self._give_up(shard, f"Slurm no longer answers. {error.problem}")
            notify(f"warning: {error.problem}")
            return None
        finally:
            self._interval = min(2 * self._interval, _LONGEST_POLL_SECONDS)
            self._next_poll = time.monotonic() + self._interval
        self._answered = time.monotonic()
        return tasks

    def _poll_soon(self) -> None:
        self._interval = _FIRST_POLL_SECONDS
        self._next_poll = min(self._next_poll, time.monotonic() + self._interval)

    def _read(self, shard: Shard) -> None:
        """Updates the shard from the files that its node has written."""
        try:
            before, shard.start = shard.start, last_start(shard.directory)
        except (UsageError, OSError):  # NFS can fail a read of a file that a node is replacing.
            return
        if not (start := shard.start):
            return
        counts = shard.events.counts
        shard.events.follow(start.directory / EVENTS)
        if shard.events.counts != counts:  # While tests end, a silent controller does no harm.
            self._answered = time.monotonic()
        if start == before or start.record.is_finished:
            return
        record = start.record
        if before and before.number != start.number and before.record.job == record.job:
            notify(f"Slurm requeued shard {shard.number}; it resumes on {record.node}")
            # Preemption is normal. But a test that takes its node down must not take them all.
            if read_start(before.directory).record.status is None:
                self._set_back(shard, f"it lost its node, {before.record.node}")
        if record.status is None and shard.task:
            shard.task = shard.task._replace(state="RUNNING", reason="")
        elif record.status == Exit.USAGE:
            shard.problem = Problem(Cause.USAGE, f"{self._name(shard)}: {record.reason}")
            self._is_stopped = True
        else:
            if record.status == Exit.MACHINE:
                self._leave_out(record.node, record.reason)
            self._poll_soon()

    def _review(self, tasks: Sequence[ArrayTask]) -> None:
        """Updates each shard from squeue's answer, and submits those that have no job left."""
        by_id = {task.id: task for task in tasks}
        live = {task.shard: task for task in tasks if not task.has_ended}
        for shard in self._unfinished():
            if task := live.get(shard.number):
                shard.task = task
                self._check_wait(shard, task)
            elif shard.task:
                self._job_ended(shard, by_id.get(shard.task.id) or shard.task._replace(state=""))
        try:
            self.submit()
        except JaxciError as error:
            for shard in [shard for shard in self._unfinished() if not shard.task]:
                if isinstance(error, UsageError):
                    nodes = f" without {', '.join(sorted(self.left_out))}" if self.left_out else ""
                    self._give_up(shard, f"it could not be submitted again{nodes}. {error.problem}")
                else:
                    self._set_back(shard, error.problem)

    def _check_wait(self, shard: Shard, task: ArrayTask) -> None:
        if task.state == "PENDING" and task.reason in _NEVER_STARTS:
            self._give_up(shard, f"Slurm cannot start job {task.id}: {task.reason}")
        elif task.reason.replace("_", " ") in _HELD_BY_SLURM:
            self._cancel(task)
            shard.task = None
            self._set_back(shard, f"Slurm holds job {task.id}: {task.reason}")

    def _job_ended(self, shard: Shard, task: ArrayTask) -> None:
        """Leaves the shard without a job, so that it gets a new one unless it is given up."""
        start, shard.task = shard.own_start, None
        log = self._directory / f"{task.id}.log"
        if shard.was_ending:
            return
        if task.state == "CANCELLED":
            self._give_up(shard, f"someone cancelled job {task.id}")
        elif not start and task.state in ("FAILED", "COMPLETED"):
            self._could_not_start(shard, task, log)
        elif start and start.record.reason == self.left_out.get(start.record.node):
            self._set_back(shard, f"its node, {start.record.node}, was left out")
        elif start and start.record.reason:
            self._set_back(shard, f"on {start.record.node}: {start.record.reason}")
        else:
            self._set_back(shard, f"job {task.id} ended as {task.state or 'unknown'}; see {log}")

    def _could_not_start(self, shard: Shard, task: ArrayTask, log: Path) -> None:
        if log.name in [path.name for path in self._directory.iterdir()]:
            reason = f"jaxci did not start on {task.node}: {last_error(log)}"
        else:
            reason = f"{task.node} does not share {self._directory.parents[1]} with this machine"
        if task.node:
            self._leave_out(task.node, reason)
        if len(self.left_out) > 1 and not any(each.start for each in self.shards):
            raise MachineError(
                f"No node could start a shard. {reason}.",
                "Every node, and its container, must have the results directory, the tests, the "
                "interpreter and jaxci at the paths that they have here.",
            )
        self._set_back(shard, reason)

    def _leave_out(self, node: str, reason: str) -> None:
        if node not in self.left_out:
            alike = [other for other, why in self.left_out.items() if why == reason]
            self.left_out[node] = reason
            notify(f"leaving out {node}: {f'the same fault as {alike[0]}' if alike else reason}")
            tasks = [shard.task for shard in self._unfinished() if shard.task]
            for array in {task.array for task in tasks if task.state == "PENDING"}:
                self._slurm.keep_off(array, self.left_out)

    def _set_back(self, shard: Shard, reason: str) -> None:
        """Notes that the shard was cut short. One that keeps making no progress is given up."""
        done = shard.events.counts.done
        shard.setbacks = 0 if done > shard.done_before else shard.setbacks + 1
        shard.done_before = max(done, shard.done_before)
        self._poll_soon()
        if shard.setbacks >= _MAX_SETBACKS:
            self._give_up(
                shard, f"it got no further in {_MAX_SETBACKS} tries. In the last, {reason}"
            )
        else:
            notify(f"shard {shard.number} was cut short: {reason}")

    def _give_up(self, shard: Shard, reason: str) -> None:
        text = f"{self._name(shard)} did not finish: {reason.rstrip('.')}."
        shard.problem = Problem(Cause.MACHINE, text)
        notify(text)
        if shard.task and shard.is_running:  # Those that are queued are cancelled at the end.
            self._cancel(shard.task)

    def _cancel(self, task: ArrayTask) -> None:
        try:
            self._slurm.cancel(task.id)
        except MachineError as error:
            notify(f"warning: {error}")

    def _name(self, shard: Shard) -> str:
        return f"Shard {shard.number}/{len(self.shards)}"

    def _show(self, progress: Progress) -> None:
        followers = [shard.events for shard in self.shards]
        progress.done, total, progress.failed = map(
            sum, zip(*(each.counts for each in followers), strict=True)
        )
        progress.total = max(total, *(each.in_all_shards for each in followers))
        for result in [result for each in followers for result in each.failures]:
            if result.id not in self._announced and len(self._announced) < _MAX_ANNOUNCED:
                self._announced.add(result.id)
                progress.line(f"{result.outcome.words:>12}  {result.id} on {result.last.node}")
        unfinished = self._unfinished()
        queued = [shard for shard in unfinished if not shard.is_running]
        reasons = sorted({s.task.reason for s in queued if s.task and s.task.reason})
        why = f" ({', '.join(reasons)})" if reasons else ""
        text = f"shards: {len(queued)} queued{why}, {len(unfinished) - len(queued)} running, "
        text += f"{sum(shard.is_finished for shard in self.shards)} done"
        given_up = f", {len(self.problems)} given up" if self.problems else ""
        progress.status(text + given_up, counted=True)
