"""What is said of a model, a program or a report: the same in terminals, notebooks and pages."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from onespike.compiler.layers import Max, Units
from onespike.runtime.report.text import Summary, Table

if TYPE_CHECKING:
    from onespike.compiler.importer import Inspection
    from onespike.compiler.source import Source
    from onespike.runtime.program import Program
    from onespike.runtime.verification.verify import Report

_PREFIXES = {1.0: "", 1e-3: "m", 1e-6: "µ", 1e-9: "n"}


def of_report(report: Report) -> Summary:
    error = f"error {report.error:.3g} on {_several(report.samples, 'sample')}"
    error += f" (the worst is {report.worst})" if len(report.errors) > 1 else ""
    error += f", pass mark {report.pass_mark:.3g}"
    if report.accurate and report.error > report.pass_mark:
        error += f"; with these samples it may be as low as {report.lower_bound:.3g}"
    facts = {"Accuracy": f"{_verdict(report.accurate)}: {error}"}
    if report.trials:
        facts["Guarantee"] = f"{_verdict(report.trials.passed)}: {report.trials}"
    if spikes := report.spikes:
        found = f"{spikes.mismatches:,} of {spikes.spikes:,} spikes differ"
        facts["Spikes"] = (
            f"{_verdict(not spikes.mismatches)}: {found} between the simulator and "
            f"{spikes.device_name}, on {_several(spikes.samples, 'sample')}"
        )
        if len(spikes.populations) < len(report.program.circuit.graph.populations):
            facts["Spikes"] += " (outputs only)"
        if spikes.first:
            facts["First mismatch"] = str(spikes.first)
    elif report.program.target == "loihi":
        facts["Spikes"] = "not compared with Lava or a recording"
    if report.agreement is not None:
        facts["Top-1"] = f"{report.agreement:.2%} as the source chooses"
    if report.accuracy is not None:
        facts["Labels"] = f"{report.accuracy:.2%} right; the source {report.source_accuracy:.2%}"
    rows: list[tuple[str, ...]] = [
        (name, f"{neurons:,}", "-" if error is None else f"{error:.3g}", f"{saturation:.3%}")
        for name, neurons, error, saturation in report.layers
    ]
    table = Table(("Layer", "Neurons", "Error", "Saturated"), rows)
    return Summary(_verdict(report.passed).upper(), facts, table)


def of_program(program: Program) -> Summary:
    circuit, stats, accuracy = program.circuit, program.stats, program.accuracy
    unit = "steps" if stats.chip else "windows"
    measured = "calibration samples" if accuracy.real else "samples, with ranges from bounds"
    facts = {
        "Inputs": ", ".join(f'"{port.name}" {port.shape}' for port in circuit.inputs),
        "Outputs": ", ".join(f'"{port.name}" {port.shape}' for port in circuit.outputs),
        "Error": f"{accuracy.error:.3g} on {accuracy.samples:,} {measured}, "
        f"pass mark {accuracy.mark:.3g}",
        "Time": f"period {stats.period:g} {unit}, latency {stats.latency:g} {unit}",
        "Size": f"{stats.neurons:,} neurons, {stats.synapses:,} synapses",
        "Per sample": f"{stats.spikes:,} spikes, {stats.synops:,} synaptic operations",
    }
    if claim := program.guarantee:
        facts["Guarantee"] = f"within {claim.epsilon:g}, but for a chance of {claim.delta:g}"
    header: tuple[str, ...] = ("Population", "Neurons", "Per unit", "Window")
    rows: dict[str, tuple[str, ...]] = {
        p.name: (
            p.name,
            f"{p.size:,}",
            str(p.size // circuit.units(p.name)) if p.name in circuit.codes else "",
            "{:g} to {:g}".format(*p.window) if p.window else "",
        )
        for p in circuit.graph.populations
    }
    if chip := stats.chip:
        facts["Per sample"] += f", {stats.updates:,} neuron updates"
        facts["Fit"] = f"{_several(chip.cores, 'core')} on {_several(chip.chips, 'chip')}"
        facts["Estimates"] = (
            f"{_scaled(chip.seconds, 's')} and {_scaled(chip.joules, 'J')} a sample, "
            "from Loihi 1's published costs; not measured"
        )
        header += ("Cores", "Limited by")
        placed = {p.population: (str(p.cores), p.limit) for p in chip.placements}
        rows = {name: row + placed.get(name, ("host", "")) for name, row in rows.items()}
    return Summary(f"Program for {program.target}", facts, Table(header, list(rows.values())))


def program_dict(program: Program) -> dict[str, Any]:
    """Plain values for JSON, under keys that later releases keep."""
    circuit, accuracy = program.circuit, program.accuracy
    return {
        "target": program.target,
        "inputs": {port.name: port.shape for port in circuit.inputs},
        "outputs": {port.name: port.shape for port in circuit.outputs},
        "error": accuracy.error,
        "pass_mark": accuracy.mark,
        "samples": accuracy.samples,
        "calibrated": accuracy.real,
        "guarantee": program.guarantee and asdict(program.guarantee),
        **asdict(program.stats),
        "populations": [
            {"name": p.name, "neurons": p.size, "window": p.window}
            for p in circuit.graph.populations
        ],
    }


def model_dict(source: Source, inspection: Inspection) -> dict[str, Any]:
    """Plain values for JSON, under keys that later releases keep."""
    return {
        "supported": inspection.graph is not None,
        "inputs": {feed.name: feed.shape for feed in source.inputs},
        "outputs": source.outputs,
        "host": inspection.host,
        "layers": [
            {
                "name": layer.name,
                "kind": layer.activation.name
                if isinstance(layer, Units)
                else ("max" if isinstance(layer, Max) else "input"),
                "units": layer.shape.size,
                "synapses": sum(term.map.synapses for term in layer.terms),
            }
            for layer in (inspection.graph.layers if inspection.graph else ())
        ],
        "refused": [refused._asdict() for refused in inspection.refused],
    }


def of_model(model: dict[str, Any]) -> Summary:
    """The words for a `model_dict`."""
    on_host = [f'{", ".join(heads)} for "{name}"' for name, heads in model["host"].items() if heads]
    facts = {
        "Inputs": ", ".join(f'"{name}" {shape}' for name, shape in model["inputs"].items()),
        "Outputs": ", ".join(f'"{name}"' for name in model["outputs"]),
        "On the host": "; ".join(on_host) or "nothing but encoding and decoding",
    }
    rows: list[tuple[str, ...]] = [
        (layer["name"], layer["kind"], f"{layer['units']:,}", f"{layer['synapses']:,}")
        for layer in model["layers"]
    ]
    table = Table(("Layer", "Kind", "Units", "Synapses"), rows)
    return Summary("Every node of the model has a single-spike form", facts, table)


def _verdict(passed: bool) -> str:
    return "passed" if passed else "failed"


def _several(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _scaled(value: float, unit: str) -> str:
    scale = next((scale for scale in _PREFIXES if value >= scale * 0.9995), min(_PREFIXES))
    return f"{value / scale:.3g} {_PREFIXES[scale]}{unit}"
