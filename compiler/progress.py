"""Progress bars: on standard error, in a terminal only, and only once work proves long."""

from __future__ import annotations

import sys
import time
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import rich.progress

_PATIENCE = 0.5  # seconds of work before a bar appears


class Progress:
    """`with Progress("Simulating", total) as advance: advance(n)`. Bars may nest.

    A `total` of None stands for work of unknown length, whose bar appears at once.
    """

    def __init__(self, description: str, total: float | None = None) -> None:
        self._description, self._total = description, total
        self._done = 0.0
        self._due = time.monotonic() + (_PATIENCE if total else 0)
        self._task: rich.progress.TaskID | None = None

    def __enter__(self) -> Progress:
        if self._total is None:
            self(0)
        return self

    def __call__(self, amount: float = 1) -> None:
        self._done += amount
        if self._task is None and time.monotonic() >= self._due and sys.stderr.isatty():
            self._task = _bars().add_task(self._description, total=self._total)
            _bars().start()
        if self._task is not None:
            _bars().update(self._task, completed=self._done)

    def __exit__(self, *raised: object) -> None:
        if self._task is not None:
            _bars().remove_task(self._task)
            if not _bars().tasks:
                _bars().stop()


@cache
def _bars() -> rich.progress.Progress:
    """The display that all bars share, since a terminal can hold only one."""
    from rich import console, progress

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
