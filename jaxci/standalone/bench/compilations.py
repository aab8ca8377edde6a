"""Notes how long each of JAX's compilations takes."""

import sys


class Compilations:
    def __init__(self) -> None:
        self._seconds: list[float] = []
        self._is_listening = False

    def take(self) -> list[float]:
        """Returns the durations since the last call. Starts listening once JAX is imported."""
        if not self._is_listening and (monitoring := sys.modules.get("jax.monitoring")):
            self._is_listening = True
            monitoring.register_event_duration_secs_listener(self._on_event)
        taken, self._seconds = self._seconds, []
        return taken

    def add(self, seconds: float) -> None:
        self._seconds.append(seconds)

    def _on_event(self, event: str, seconds: float, **_: object) -> None:
        if event == "/jax/core/compile/backend_compile_duration":
            self.add(seconds)


COMPILATIONS = Compilations()
