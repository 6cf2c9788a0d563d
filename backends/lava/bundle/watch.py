"""Run Lava in a child process that can neither hang nor leave anything behind.

Lava makes an operating-system process of each of its own, and waits for ever if one of them fails.
So the child leads a process group and reports its progress; the watcher ends the whole group when
the child is done, dead or silent, and the child ends it when the watcher is gone.
"""

from __future__ import annotations

import json
import multiprocessing.connection
import os
import resource
import selectors
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NoReturn

PATIENCE = 60  # seconds without progress after which a run on the CPU has stalled

_SCRATCH = "ONESPIKE_SCRATCH"  # set for the child alone: a folder to remove if it is orphaned
_MARK = "\x1eonespike "  # tells the child's reports from what Lava prints
_GRACE = 5  # seconds for the group to end before it is killed


class RunError(Exception):
    """The run failed, for a reason that its message gives."""


def watch(
    command: Sequence[str],
    scratch: str,
    patience: float,
    progress: Callable[[float], None],
    echo: bool = False,
) -> str:
    """Run `command`, which calls `serve`, for its result. `scratch` is a temporary folder."""
    try:
        child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # Lava does no algebra that threads would speed up, and forks dozens of times.
            env={**os.environ, _SCRATCH: scratch, "TMPDIR": scratch, "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
        )
    except OSError as error:
        raise RunError(f"cannot start {command[0]} to run Lava: {error.strerror}") from error
    assert child.stdout
    segments: list[str] = []
    log: deque[str] = deque(maxlen=5)
    with child:
        try:
            deadline = time.monotonic() + patience
            for line in _lines(child.stdout):
                if line and _MARK in line:
                    kind, value = json.loads(line.partition(_MARK)[2])
                    if kind == "done":
                        return str(value)
                    if kind == "error":
                        raise RunError(value)
                    if kind == "segment":
                        segments.append(value)
                    elif kind == "slack":
                        patience += value
                    else:
                        progress(value)
                    deadline = time.monotonic() + patience
                elif line:
                    log.append(line)
                    if echo:
                        print(line, file=sys.stderr)
                elif line is None and child.poll() is not None:
                    break
                if time.monotonic() > deadline:
                    raise RunError(f"Lava made no progress for {patience:.0f} s, and was stopped")
        finally:
            _end(child, child.stdout, segments)
    raise RunError("\n".join([f"Lava's process {_fate(child.returncode)}", *log]))


def _lines(pipe: IO[bytes]) -> Iterator[str | None]:
    """The lines from `pipe` until all its writers are gone, and None for each short silence."""
    pending = b""
    with selectors.DefaultSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)
        while True:
            if not selector.select(timeout=0.1):
                yield None
            elif chunk := os.read(pipe.fileno(), 1 << 16):
                *lines, pending = (pending + chunk).split(b"\n")
                yield from (line.decode(errors="replace") for line in lines)
            else:
                return


def _end(child: subprocess.Popen[bytes], pipe: IO[bytes], segments: list[str]) -> None:
    """End the child's group. Python's resource tracker outlives SIGTERM to free shared memory."""

    def send(*signals: int) -> None:
        for number in signals:
            with suppress(ProcessLookupError, PermissionError):  # the group is gone
                os.killpg(child.pid, number)

    try:
        send(signal.SIGTERM, signal.SIGCONT)
        deadline = time.monotonic() + _GRACE
        for _ in _lines(pipe):
            if time.monotonic() > deadline:
                break
    finally:
        send(signal.SIGKILL)
        child.wait()
        for name in segments:  # still there only if the tracker was killed too
            Path("/dev/shm", name).unlink(missing_ok=True)


def _fate(status: int | None) -> str:
    if status is not None and status < 0:
        return f"was killed by signal {-status}; if memory ran out, use fewer samples or copies"
    return f"ended early, with status {status}"


def is_watched() -> bool:
    return _SCRATCH in os.environ


def report(kind: str, value: Any) -> None:
    """Send "progress" (a share), a shared memory "segment", or "slack" (seconds more to wait)."""
    with suppress(BrokenPipeError):  # the watcher is gone, and the end is near
        os.write(1, f"{_MARK}{json.dumps([kind, value])}\n".encode())


def serve(work: Callable[[], str]) -> NoReturn:
    """Do `work` as the watched child."""
    threading.Thread(target=_end_with_watcher, daemon=True).start()
    try:
        report("done", work())
    except RunError as error:
        report("error", str(error))
    except Exception as error:
        traceback.print_exc()
        report("error", f"Lava failed: {type(error).__name__}: {error}")
    threading.Event().wait()  # for the watcher's signal: Lava's exit handlers may hang
    raise AssertionError


def _end_with_watcher() -> None:
    os.read(0, 1)  # returns when the watcher's end of the pipe closes
    shutil.rmtree(os.environ[_SCRATCH], ignore_errors=True)
    os.killpg(0, signal.SIGTERM)


@contextmanager
def guarding(actors: Sequence[Any]) -> Iterator[None]:
    """Report at once if one of Lava's operating-system processes ends within this block."""
    over = threading.Event()

    def guard() -> None:
        multiprocessing.connection.wait([actor.sentinel for actor in actors])
        if over.wait(0.5):  # the first to end may only be following the one that failed
            return
        causes = [f"failed: {actor.exception[0]!r}" for actor in actors if actor.exception]
        causes += [_fate(actor.exitcode) for actor in actors if actor.exitcode]
        report("error", f"one of Lava's processes {[*causes, _fate(0)][0]}")

    threading.Thread(target=guard, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def reserve_descriptors(needed: int) -> None:
    """Raise the limit on open files, since Lava hangs when it meets it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < needed:
        raise RunError(
            f"Lava needs about {needed} open files for this network, and the limit is {hard}; "
            "raise it (ulimit -n)"
        )
    if 0 <= soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
