"""Trying each of `CHECKS` in Lava, against spikes that follow from the neuron's equations."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from onespike.backends.lava.bundle.adapters import PROBE, Table
from onespike.backends.lava.bundle.checks import CHECKS, Trial
from onespike.backends.lava.bundle.synapses import own, written_out
from onespike.backends.lava.bundle.watch import Child, RunError, report, requests


def self_test(command: Sequence[str], scratch: str, options: Namespace) -> bool:
    """Print each check's verdict as it comes. One that crashes or hangs Lava fails alone."""
    holding: set[str] = set()
    devices, child = set(), None
    with ExitStack() as children:
        for name, check in CHECKS.items():
            if check.needs not in holding | {name}:
                print(f"not tried  {name}, which needs {check.needs}", flush=True)
                continue
            if child is None:
                child = children.enter_context(
                    Child(command, scratch, options.timeout, echo=options.hardware)
                )
                child.answer()
            try:
                device, fault = child.ask(name)
                devices.add(device)
            except RunError as error:
                child, fault = None, str(error)
            print(f"{'FAILS' if fault else 'holds':9}  {name}: {check.claim}", flush=True)
            if fault:
                print(*(f"{'':11}{line}" for line in (*fault.splitlines(), check.way_on)), sep="\n")
            else:
                holding.add(name)
        if child:
            child.finish()
    where = " and ".join(sorted(devices)) or "none"
    print(f"{len(holding)} of {len(CHECKS)} assumptions hold, on the device {where}")
    return len(holding) == len(CHECKS)


def answer_checks(bundle: Table, options: Namespace) -> None:
    """As the watched child: answer a check's name with the device, and what went wrong if any."""
    bundle = {**bundle, "adapter_inputs": options.adapter_inputs or bundle["adapter_lines"]}
    for name in requests():
        trial = Trial(bundle)
        CHECKS[name].build(trial)
        report("done", _try(trial, options))


def _try(trial: Trial, options: Namespace) -> tuple[str, str]:
    from onespike.backends.lava.bundle.engine import engines  # the watcher does not import Lava

    counts: Counter[str] = Counter()
    steps = len(trial.raster)
    for engine in engines(trial.network, trial.arrays, options):
        due = known_spikes(trial, engine.start)
        pieces = [piece for end in engine.outward for piece in end if piece.population != PROBE]
        seen = {index: np.zeros_like(spikes) for index, spikes in due.items()}
        for done in range(0, steps + engine.delay, trial.burst):

            def inputs(step: int, done: int = done) -> dict[int, Any]:
                return {0: trial.raster[done + step - 1]} if done + step <= steps else {}

            for step, heard in engine.run(min(trial.burst, steps + engine.delay - done), inputs):
                for index in heard.keys() & seen.keys() if done + step > 0 else ():
                    seen[index][done + step - 1, heard[index]] = True
                report("progress", None)
        for index, start, stop in pieces:
            want, got = due[index][:, start:stop], seen[index][:, start:stop]
            counts.update(due=want.sum(), missing=(want & ~got).sum(), extra=(got & ~want).sum())
    if counts["missing"] or counts["extra"]:
        fault = "{missing} of {due} spikes are missing, and {extra} came that were not due"
        return engine.device, fault.format_map(counts)
    return engine.device, ""


def known_spikes(trial: Trial, start: int) -> dict[int, Any]:
    """Each population's spikes `(steps, neurons)` while the raster is sent, after step `start`."""
    populations, steps = trial.network["populations"], start + len(trial.raster)
    # A trial has one layer, so the input alone decides what reaches each neuron.
    sent = np.vstack([np.zeros((start, trial.raster.shape[1])), trial.raster])
    arriving = [np.zeros((steps, population["size"])) for population in populations]
    for index, projection in enumerate(trial.network["projections"]):
        sums = sent @ written_out(trial.network, trial.arrays, index).T
        late = 1 + projection["delay"]
        arriving[projection["target"]][late:] += sums[:-late] * 2.0 ** projection["exponent"]
    spikes = {}
    for index, population in list(enumerate(populations))[1:]:
        neuron, each = population["neuron"], own(trial.arrays, f"population{index}.")
        bias, u, v = each["bias_mant"] * 2.0 ** each["bias_exp"], 0 * each["v"], each["v"]
        fired = []
        for step, sums in enumerate(arriving[index], 1):
            if step % neuron.get("reset_interval", 1) == neuron.get("reset_offset"):
                u, v = 0 * u, 0 * v
            u = np.trunc(u * (4095 - neuron["du"]) / 4096) + 64 * sums
            v = np.trunc(v * (4096 - neuron["dv"]) / 4096) + u + bias
            fired.append(v > 64 * neuron["vth"])
            v = np.where(fired[-1], 0, v)
        spikes[index] = np.array(fired[start:])
    return spikes
