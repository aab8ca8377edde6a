"""Timing rivals in turn, so that a busy spell of the machine costs them all alike."""

import random
import statistics
import time
from collections.abc import Callable, Mapping


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def medians(rivals: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    order = random.Random(0)
    samples: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name in order.sample(list(rivals), len(rivals)):
            samples[name].append(seconds(rivals[name]))
    return {name: statistics.median(values) for name, values in samples.items()}


def row(name: str, value: float, reference: float) -> None:
    print(f"{name:<60} {value:9.4f} s {value / reference:7.2f} x", flush=True)
