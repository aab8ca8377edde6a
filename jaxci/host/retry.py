"""Retries an operation that can fail for a transient reason, such as a download."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from jaxci.host.listener import notify

_T = TypeVar("_T")


def retry(
    attempt: Callable[[], _T],
    pauses: Sequence[float],
    transient_failure: Callable[[_T], str | None],
    retry_after: Callable[[_T], float | None] = lambda _: None,
) -> _T:
    """Calls `attempt`, and again after each of `pauses` while it fails. Returns its last result.

    `transient_failure` describes a result that is worth retrying, and returns None for any other.
    `retry_after` can replace a pause with the seconds that a server asked for.
    """
    import tenacity  # Kept out of start-up.

    def result(state: tenacity.RetryCallState) -> _T:
        assert state.outcome
        value: _T = state.outcome.result()
        return value

    def pause(state: tenacity.RetryCallState) -> float:
        # tenacity also calls this after the last attempt, and then does not wait.
        usual = (*pauses, 0)[state.attempt_number - 1]
        return usual if (seconds := retry_after(result(state))) is None else seconds

    return tenacity.Retrying(
        retry=tenacity.retry_if_result(lambda value: bool(transient_failure(value))),
        stop=tenacity.stop_after_attempt(len(pauses) + 1),
        wait=pause,
        before_sleep=lambda state: notify(
            f"{transient_failure(result(state))}; trying again in {state.upcoming_sleep:.0f} s"
        ),
        retry_error_callback=result,
    )(attempt)
