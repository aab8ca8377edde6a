from hypothesis import given
from hypothesis import strategies as st

from jaxci.model import Outcome
from jaxci.report.html.timeline import timeline
from support.runs import attempt, run_of


def ran(name, started, seconds, outcome=Outcome.PASSED, **more):
    return attempt(name, outcome, started=started, seconds=seconds, devices=("sim-0",), **more)


def test_a_shard_is_one_bar_after_its_wait_and_a_cached_test_is_none():
    cases = [ran(f"//:t::{n}", 100, 0.1, waited=2, shard_seconds=8) for n in range(3)]
    (lane,) = timeline(run_of(*cases, ran("//:old", 1, 5, cached=True))).lanes
    assert [(b.kind, b.x, b.width) for b in lane.bars] == [("good", 20, 80), ("waiting", 0, 20)]
    assert lane.words == "idle 20%; tests waited 2 s"


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 10)), min_size=1, max_size=12))
def test_idle_and_shared_time_agree_with_counting_every_second(spans):
    (lane,) = timeline(run_of(*(ran(f"t{n}", *span) for n, span in enumerate(spans)))).lanes
    seconds = range(min(spans)[0], max(map(sum, spans)))
    counts = [sum(start <= at < start + length for start, length in spans) for at in seconds]
    idle, shared = (
        1 - sum(map(bool, counts)) / len(counts),
        sum(n > 1 for n in counts) / len(counts),
    )
    sharing = f"; shared {shared:.0%}, by up to {max(counts)} tests" if shared else ""
    assert (lane.words, lane.rows) == (f"idle {idle:.0%}{sharing}", max(counts))


def test_one_failure_among_thousands_of_short_tests_is_still_drawn():
    outcomes = [Outcome.FAILED if n == 777 else Outcome.PASSED for n in range(5000)]
    (lane,) = timeline(run_of(*(ran(f"t{n}", 1 + n, 1, o) for n, o in enumerate(outcomes)))).lanes
    assert len(lane.bars) < 10
    assert lane.bars[-1].title == "t777 failed after 1 s"
