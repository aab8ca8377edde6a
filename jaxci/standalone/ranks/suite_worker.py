"""Makes one pytest worker in each rank look like a single worker to the suite.

Every rank gets each task, and the harness gets one answer once all have given theirs. The first
failure is reported at once and ends the ranks, since the others may wait for it in a collective.
jaxci/suite/messages.py describes the messages, and worker/rank_plugin.py adds two.
"""

import json
import os
import socket
import time
from pathlib import Path
from typing import Any

from ..supervisor import say
from ..worker import evidence
from .group import LocalRanks
from .output import LabelledOutput
from .supervision import Supervision, blame

Message = dict[str, Any]

CHANNEL = "JAXCI_TEST_CHANNEL"  # The descriptor on which a worker's command expects the harness.
_NOTIFICATIONS = ("jax_imported", "backend_start", "loaded")
_GRACE_SECONDS = 2.0
_COLLECTING_SECONDS = 5.0


class _Connection:
    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self.is_open = True
        self._unread = b""

    def send(self, message: Message | None) -> None:
        try:
            self.socket.sendall(json.dumps(message).encode() + b"\n")
        except OSError:  # It has ended, and its exit says how.
            pass

    def receive(self) -> list[Any]:
        """The messages that have arrived. Raises ValueError if there is anything else."""
        while self.is_open:
            try:
                chunk = self.socket.recv(1 << 18, socket.MSG_DONTWAIT)
            except BlockingIOError:
                break
            except OSError:
                chunk = b""
            self._unread, self.is_open = self._unread + chunk, bool(chunk)
        *lines, self._unread = self._unread.split(b"\n")
        return [json.loads(line) for line in lines]


class RankedWorker:
    def __init__(
        self,
        ranks: LocalRanks,
        output: LabelledOutput,
        command: list[str],
        environments: list[dict[str, str]],
    ) -> None:
        self._ranks = ranks
        self._output = output
        self._allowed = environments[0].get("JAXCI_ALLOW", "")
        fd = int(environments[0][CHANNEL])
        self._harness = _Connection(socket.socket(fileno=fd))
        ranks.wake_on(self._harness.socket)
        self._workers = []
        for rank, environment in enumerate(environments):
            ours, theirs = socket.socketpair()
            with theirs:
                ranks.start(rank, command, environment, {fd: theirs.fileno()})
            self._workers.append(_Connection(ours))
            ranks.wake_on(ours)
        self._setup: Message = {}
        # Apart from the answers, since one rank may answer its first task before another starts.
        self._starts: dict[int, Message] = {}
        self._answers: dict[int, Message] = {}
        self._states: dict[int, Message] = {}
        self._first_trouble_at = float("inf")
        self._owed = 1  # Answers that the harness waits for. The first is `started`.
        self._is_leaving = self._has_failed = False

    def run(self) -> int:
        return Supervision(self._ranks, _GRACE_SECONDS).run(self._step)

    def _step(self) -> bool:
        arrived = self._from_workers()
        for rank, end in self._ranks.exits.items():
            has_answered = rank in self._answers or any(each == rank for each, _ in arrived)
            if not end.status and self._owed and self._harness.is_open and not has_answered:
                self._ranks.exits[rank] = end._replace(status=1 << 8, reason=end.words())
        has_crashed = any(end.status for end in self._ranks.exits.values())
        for rank, message in arrived:
            if message["type"] in _NOTIFICATIONS:
                self._harness.send(message)
            elif not (has_crashed or self._has_failed):  # Else it only follows from the first.
                self._handle(rank, message)
        if time.monotonic() - self._first_trouble_at > _COLLECTING_SECONDS:
            self._give_up_collecting()
        self._from_harness()
        return not self._has_failed

    def _from_workers(self) -> list[tuple[int, Message]]:
        """Each new message with its rank. Failures come in the order in which they happened."""
        arrived, closed = [], set()
        for rank, worker in enumerate(self._workers):
            was_open = worker.is_open
            try:
                arrived += [(rank, {"type": m["type"], **m}) for m in worker.receive()]
            except (ValueError, TypeError, KeyError):
                self._ranks.fail(rank, "wrote to a file descriptor that belongs to jaxci")
            if was_open and not worker.is_open:
                self._ranks.stop_waking_on(worker.socket)
                closed.add(rank)
        self._ranks.collect(closed if self._owed else set())
        return sorted(arrived, key=lambda each: each[1].get("at", 0))

    def _from_harness(self) -> None:
        if not self._harness.is_open:
            return
        for message in self._harness.receive():
            if not self._setup:
                self._setup = message
                self._send_setup()
                continue
            self._owed += message is not None
            for worker in self._workers:
                worker.send(message)
        if not self._harness.is_open:
            self._ranks.stop_waking_on(self._harness.socket)
            for worker in self._workers:
                worker.socket.shutdown(socket.SHUT_WR)

    def _send_setup(self) -> None:
        for rank, worker in enumerate(self._workers):
            # The ranks must all leave after the same test, so their memory is judged here.
            worker.send({**self._setup, "hlo": self._hlo_of(rank), "memory": 1 << 40})

    def _hlo_of(self, rank: int) -> str:
        return f"{self._setup['hlo']}-{rank}" if rank and self._setup["hlo"] else self._setup["hlo"]

    def _handle(self, rank: int, message: Message) -> None:
        kind = message["type"]
        if kind == "rank_state":
            self._states[rank] = message
        elif kind == "started":
            self._starts[rank] = message
            if len(self._starts) == len(self._workers):
                self._answer([self._starts[each] for each in sorted(self._starts)])
        elif kind in ("rank_failed", "failing"):
            self._report_failure(rank, message["report"])
        else:
            self._answers[rank] = message
            if kind == "collected" and _has_failed_to_collect(message):
                self._first_trouble_at = min(self._first_trouble_at, time.monotonic())
            if len(self._answers) == len(self._workers):
                self._all_answered()

    def _all_answered(self) -> None:
        answers = [self._answers[rank] for rank in range(len(self._workers))]
        asking = [rank for rank, answer in enumerate(answers) if answer["type"] == "next"]
        if not asking:
            self._answers, self._first_trouble_at = {}, float("inf")
            self._answer(answers)
            return
        self._is_leaving = len(asking) < len(answers) or self._has_grown_too_large()
        if not self._is_leaving:
            self._harness.send(answers[0])
        for rank in asking:
            del self._answers[rank]
            if self._is_leaving:
                self._workers[rank].send(None)

    def _has_grown_too_large(self) -> bool:
        return any(state["memory"] > self._setup["memory"] for state in self._states.values())

    def _answer(self, answers: list[Message]) -> None:
        kind = answers[0]["type"]
        if kind == "started":
            devices = [device for answer in answers for device in answer["devices"]]
            merged = {**answers[0], "pid": os.getpid(), "devices": devices}
        elif kind == "collected":
            merged = self._collected(answers)
        elif kind == "finished":
            merged = self._finished(answers)
        else:
            merged = next((answer for answer in answers if answer.get("error")), answers[0])
        if kind != "started":  # The harness has yet to read the launcher's lines.
            self._read_output()
            os.ftruncate(1, 0)
        for worker in self._workers if kind == "finished" else ():
            worker.send(None)  # Lets it go on.
        self._owed -= 1
        self._harness.send(merged)

    def _collected(self, answers: list[Message]) -> Message:
        for rank, answer in enumerate(answers):
            if _has_failed_to_collect(answer):
                return {**answer, "trouble": self._blaming(rank, answer["trouble"])}
        compares_parameters = "varying-parameters" not in self._allowed
        listings = [
            dict(zip(a["tests"], a["signatures"], strict=True))
            if compares_parameters
            else dict.fromkeys(a["tests"])
            for a in answers
        ]
        for rank, listing in enumerate(listings):
            if odd := sorted(id for id, _ in listing.items() ^ listings[0].items()):
                message = f"rank {rank} and rank 0 differ in whether or how they collect {odd[0]}"
                return {"type": "collected", "trouble": {"outcome": "errored", "message": message}}
        return answers[0]

    def _give_up_collecting(self) -> None:
        """The other ranks may be waiting, on import, for the one that failed."""
        rank, answer = next((r, a) for r, a in self._answers.items() if _has_failed_to_collect(a))
        self._output.write(rank, 1, f"{answer['trouble']['detail']}\n".encode(errors="replace"))
        self._ranks.fail(rank, answer["trouble"]["message"])

    def _finished(self, answers: list[Message]) -> Message:
        reports, wanted = [answer["report"] for answer in answers], self._setup["backend"]
        computed = [r["backends"] for r in reports if r.get("backends")]
        # One rank that computed only elsewhere takes the whole test off the device.
        elsewhere = [backends for backends in computed if wanted not in backends]
        backends = [answer["backend"] for answer in answers if answer["backend"]]
        report = {
            **self._worst(reports),
            "seconds": max(report.get("seconds", 0) for report in reports),
            "backends": sorted(set().union(*(elsewhere or computed))),
            "properties": [*reports[0].get("properties", ()), ("processes", str(len(reports)))],
            "counted_devices": False,  # One process with more devices is no substitute.
        }
        return {
            "type": "finished",
            "report": report,
            "backend": next((b for b in backends if b != wanted), wanted if backends else None),
            "device_count": min(filter(None, (a["device_count"] for a in answers)), default=None),
            "healthy": True,
            "leaving": self._is_leaving or any(answer["leaving"] for answer in answers),
        }

    def _worst(self, reports: list[Message]) -> Message:
        """The report that counts for a test in which no rank reported a failure."""
        total = len(reports)
        others = [(rank, r) for rank, r in enumerate(reports) if r["outcome"] != "passed"]
        if len(others) == total:
            return reports[0]
        for rank, report in others:
            message = f"rank {rank} of {total} did not run it: {report.get('message', '')}"
            return {**report, "message": message}
        for rank, report in enumerate(reports):
            seen = self._states.get(rank, {}).get("processes")
            if seen not in (None, total):
                message = f"it needs {total} processes, and the backend of rank {rank} has {seen}"
                return {**report, "outcome": "errored", "message": message}
        return reports[0]

    def _report_failure(self, rank: int, report: Message) -> None:
        self._has_failed = True
        report = self._blaming(rank, report)
        if hlo := self._hlo_of(rank):
            report["hlo"] = evidence.last_hlo(Path(hlo))
        state = {"backend": None, "device_count": None, "healthy": True, "leaving": True}
        self._harness.send({"type": "finished", "report": report, **state})
        self._owed = 0

    def _blaming(self, rank: int, report: Message) -> Message:
        message = blame(rank, self._ranks, report.get("message", ""))
        say(message.partition("\n")[0])
        return {**report, "message": message, "output": self._read_output()}

    def _read_output(self) -> str:
        self._ranks.read_output()
        self._output.end_lines()
        return evidence.read_output(1)


def _has_failed_to_collect(answer: Message) -> bool:
    return bool(answer.get("trouble", {}).get("outcome") == "errored")
