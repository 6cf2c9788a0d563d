"""Whatever happens to a run in Lava, it ends in a message, with no process or memory left."""

import os
import re
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from loihi_oracle import Builder

from onespike.backends.lava import runner
from onespike.backends.lava.bundle import watch
from onespike.backends.lava.emit import emit
from onespike.compiler.errors import BackendError
from onespike.compiler.ir.maps import Shape

PATIENT = 300  # seconds, which even a crowded machine does not need


@pytest.fixture(scope="module")
def long_run():
    b = Builder(0, 64, Shape(1, 1, 2))
    b.units(Shape(1, 1, 2), (b.top, b.dense(b.top, 2), 0))
    return b.graph(), b.given(2000)


@pytest.fixture
def script(long_run, tmp_path):
    for name, contents in emit(*long_run).items():
        (tmp_path / name).write_bytes(contents)
    return [sys.executable, str(tmp_path / "run.py"), "--copies", "1"]


class Run:
    """The processes, shared memory and folder of the run that `owner` is watching."""

    def __init__(self, owner):
        (self.child,) = (p for p in owner.children() if "run.py" in " ".join(p.cmdline()))
        self.processes = [self.child, *self.child.children(recursive=True)]
        self.files = [Path(self.child.environ()["TMPDIR"])]
        if sys.platform == "linux":
            maps = Path(f"/proc/{self.child.pid}/maps").read_text()
            self.files += map(Path, re.findall(r"/dev/shm/psm_\w+", maps))
            assert len(self.files) > 10

    def leftovers(self):
        left = [file for file in self.files if file.exists()]
        for process in self.processes:
            with suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE:
                    left.append(process)
        return left


def eventually(condition):
    deadline = time.monotonic() + PATIENT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def as_in_a_terminal():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job inherits an ignored SIGINT


def sabotage(long_run, harm, error, message):
    runs = []

    def progress(samples):
        if samples and not runs:
            runs.append(Run(psutil.Process()))
            harm(runs[0])

    with pytest.raises(error, match=message):
        runner.run(*long_run, progress=progress)
    eventually(lambda: not runs[0].leftovers())


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda run: run.child.kill(), "Lava's process was killed by signal 9"),
        (lambda run: os.killpg(run.child.pid, signal.SIGKILL), "was killed by signal 9"),
        (lambda run: run.processes[-2].kill(), "one of Lava's processes was killed by signal 9"),
    ],
    ids=["child", "group", "one process"],
)
def test_a_crash(long_run, harm, message):
    sabotage(long_run, harm, BackendError, message)


def test_a_stall(long_run, monkeypatch):
    def freeze(run):
        os.killpg(run.child.pid, signal.SIGSTOP)
        later = time.monotonic() + 1  # when the watcher's clock jumps over the wait

        def clock():
            return time.monotonic() + watch.PATIENCE * (time.monotonic() > later)

        monkeypatch.setattr(watch, "time", SimpleNamespace(monotonic=clock))

    sabotage(long_run, freeze, BackendError, "no progress for 60 s")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
def test_the_watcher_is_ended(script, number):
    with subprocess.Popen(
        script, stderr=subprocess.PIPE, text=True, preexec_fn=as_in_a_terminal
    ) as owner:
        eventually(lambda: len(psutil.Process(owner.pid).children(recursive=True)) > 11)
        run = Run(psutil.Process(owner.pid))
        owner.send_signal(number)
        message = owner.communicate(timeout=PATIENT)[1]
    if number == signal.SIGINT:
        assert (owner.returncode, message) == (130, "interrupted; Lava was stopped\n")
    eventually(lambda: not run.leftovers())


def test_too_few_descriptors(script):
    done = subprocess.run(
        script,
        capture_output=True,
        text=True,
        timeout=PATIENT,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )
    assert done.returncode == 2
    assert re.fullmatch(r"error: Lava needs about \d+ open files.* is 64; raise.*\n", done.stderr)


def test_a_process_model_that_raises(script, tmp_path):
    manifest = tmp_path / "network.json"
    manifest.write_text(manifest.read_text().replace('"exponent": 7', '"exponent": "7"'))
    done = subprocess.run(script, capture_output=True, text=True, timeout=PATIENT)
    assert done.returncode == 2
    assert re.fullmatch(r"error: .*Lava.* failed: .*\n", done.stderr)


def test_an_interpreter_that_is_missing_or_lacks_lava(long_run, tmp_path, monkeypatch):
    with pytest.raises(BackendError, match=r"cannot start .*python to run Lava: No such file"):
        runner.run(*long_run, python=tmp_path / "python")
    (tmp_path / "lava.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(BackendError, match=r"cannot import Lava .*install lava-nc"):
        runner.run(*long_run)


def test_a_live_stream_after_a_crash(dense):
    with dense.program.stream("lava", saturate=True) as live:
        live.step(dense.x[0])
        run = Run(psutil.Process())
        run.processes[-2].kill()
        with pytest.raises(BackendError, match="killed by signal 9"):
            live.step(dense.x[1])
        eventually(lambda: run.leftovers() == run.files[:1])  # the folder lasts as the block does
        with pytest.raises(BackendError, match="has been stopped"):
            live.step(dense.x[1])
    assert not run.leftovers()


LIVE = """
import sys, onespike
with onespike.load(sys.argv[1]).stream("lava", saturate=True) as live:
    while True:
        print(live.step([0] * 6), flush=True)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
def test_a_live_streams_owner_is_ended(dense, tmp_path, number):
    dense.program.save(tmp_path / "model.spk")
    command = [sys.executable, "-c", LIVE, tmp_path / "model.spk"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=as_in_a_terminal) as owner:
        assert owner.stdout.readline()
        run = Run(psutil.Process(owner.pid))
        owner.send_signal(number)
        owner.communicate(timeout=PATIENT)
    assert owner.returncode == -number
    eventually(lambda: not run.leftovers())
