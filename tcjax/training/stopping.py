"""Turns SIGTERM and Ctrl-C into a request to stop after the current step."""

import signal
import threading
from types import FrameType
from typing import Any, NoReturn, Self

import jax
from jax.experimental import multihost_utils


class StopRequests:
    """While this is open, a signal is only noted. A second Ctrl-C interrupts at once."""

    def __init__(self) -> None:
        self._received: int | None = None
        self._previous: dict[int, Any] = {}
        # With several processes, JAX's preemption service owns SIGTERM and picks one step for all of them.
        self._shared = jax.process_count() > 1

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT,) if self._shared else (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def due(self, step: int) -> bool:
        """Whether to stop after this step. Ask at every step, in every process."""
        if self._shared:
            return multihost_utils.reached_preemption_sync_point(step)
        return self._received is not None

    def leave(self) -> NoReturn:
        """Exits with the status that a shell gives the signal, so that no script takes the run for done."""
        raise SystemExit(128 + (self._received or signal.SIGTERM))

    def _note(self, number: int, _: FrameType | None) -> None:
        if number == self._received == signal.SIGINT:
            raise KeyboardInterrupt
        self._received = number
        if self._shared:
            signal.raise_signal(signal.SIGTERM)
