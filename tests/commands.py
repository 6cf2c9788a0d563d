"""The command line, run in this process as a shell would run it."""

import io
import shlex
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import onnx
import pytest

from onespike.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


def command(line):
    out, err = io.StringIO(), io.StringIO()
    argv = patch("sys.argv", ["onespike", *shlex.split(line)])
    with argv, redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as exit:
        main()
    return Result(exit.value.code or 0, out.getvalue(), err.getvalue())


def done(line):
    """What a command prints, which must succeed."""
    status, out, err = command(line)
    assert status == 0, out + err
    return out


def refusal(line):
    """A command's one message, which must come with status 2 and no result."""
    status, out, err = command(line)
    assert (status, out) == (2, ""), err
    assert err.startswith("error: "), err
    assert err.count("error: ") == 1
    return err


def enter(folder, case, monkeypatch):
    """Work in a folder that has the case's model.onnx, model.spk and x.npy."""
    monkeypatch.chdir(folder)
    onnx.save(case.model, "model.onnx")
    case.program.save("model.spk")
    np.save("x.npy", case.x)
