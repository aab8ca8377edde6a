"""The ranks' output: whole lines, each with the number of its rank."""

import os
import re
import select

_MAX_LINE_BYTES = 1 << 16
_LABEL = re.compile(r"\[rank ([0-9]{1,4})\] ")
_FIRST_FAILURE = re.compile(r"^jaxci: (rank ([0-9]{1,4}) of [0-9]+ failed first.*)", re.MULTILINE)


class LabelledOutput:
    """Writes to this process's stdout and stderr, and with `logdir` to a file for each rank."""

    def __init__(self, logdir: str = "") -> None:
        self._logdir = logdir
        self._unfinished: dict[tuple[int, int], bytes] = {}

    def write(self, rank: int, fd: int, chunk: bytes) -> None:
        if self._logdir:
            with open(log_path(self._logdir, rank), "ab") as log:
                log.write(chunk)
        *lines, rest = (self._unfinished.pop((rank, fd), b"") + chunk).split(b"\n")
        if len(rest) > _MAX_LINE_BYTES:
            lines.append(rest)
        elif rest:
            self._unfinished[rank, fd] = rest
        write_all(fd, b"".join(b"[rank %d] %s\n" % (rank, line) for line in lines))

    def end_lines(self) -> None:
        while self._unfinished:
            (rank, fd), rest = self._unfinished.popitem()
            write_all(fd, b"[rank %d] %s\n" % (rank, rest))


def log_path(logdir: str, rank: int) -> str:
    return f"{logdir}/rank-{rank}.log"


def write_all(fd: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(fd, data) :]
        except BlockingIOError:  # Another process has made the descriptor non-blocking.
            select.select([], [fd], [])


def first_failure(log: str) -> str:
    """The runner's words on which rank failed first, if the log has them."""
    found = _FIRST_FAILURE.findall(log)
    return found[-1][0] if found else ""


def by_rank(log: str) -> str:
    """Sorts labelled lines into a section for each rank. The rank that failed first is last."""
    sections: dict[int, list[str]] = {}
    others = []
    for line in log.removesuffix("\n").split("\n"):
        if label := _LABEL.match(line):
            sections.setdefault(int(label[1]), []).append(line[label.end() :])
        else:
            others.append(line)
    if not sections:
        return log
    causes = [int(rank) for _, rank in _FIRST_FAILURE.findall(log)]
    for rank in sorted(sections, key=lambda rank: (rank in causes, rank)):
        others += [f"---- rank {rank} ----", *sections[rank]]
    return "\n".join([*others, ""])
