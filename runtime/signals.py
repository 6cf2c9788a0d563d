"""Ending tidily when the process is told to end."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Ended(BaseException):
    """Runs the `finally` clauses on its way out, as `KeyboardInterrupt` does."""


@contextmanager
def unwinding() -> Iterator[None]:
    """SIGTERM and SIGHUP still end the process, but only once the code inside has cleaned up.

    A signal that the application handles or ignores is left to it.
    """
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:  # a second must not cut the cleaning short
            raise _Ended

    in_main = threading.current_thread() is threading.main_thread()  # no other gets signals
    numbers = (signal.SIGTERM, signal.SIGHUP) if in_main else ()
    taken = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in taken:
            signal.signal(number, unwind)
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
            raise SystemExit(128 + received[0])  # a container's first process ignores the signal
