"""onespike's work beside rate coding's, at equal accuracy: `python -m benchmarks.rate_coding`.

It trains two ReLU networks, and converts each with onespike and with SpikingJelly. For both, it
reports the least work, over all their settings, that loses at most half a point on the test images.
"""

import argparse
import copy
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from spikingjelly.activation_based import ann2snn, functional, neuron
from torch import nn

import onespike

SYNOP, UPDATE = 23.6e-6, 81e-6  # microjoules on Loihi 1
DROP = 0.005
STEPS = 48
CALIBRATION = 2000


def networks() -> dict[str, nn.Sequential]:
    """Average pools, since rate coding has no exact maximum."""
    dense = [nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)]
    first = [nn.Conv2d(1, 8, 5), nn.ReLU(), nn.AvgPool2d(2)]
    second = [nn.Conv2d(8, 16, 5), nn.ReLU(), nn.AvgPool2d(2), nn.Flatten()]
    top = [nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 10)]
    return {"MLP": nn.Sequential(nn.Flatten(), *dense), "CNN": nn.Sequential(*first, *second, *top)}


def train(net: nn.Module, x: torch.Tensor, y: torch.Tensor) -> None:
    optimizer = torch.optim.Adam(net.parameters(), 2e-3)
    for epoch in range(20):
        optimizer.param_groups[0]["lr"] *= 0.2 if epoch == 15 else 1
        for rows in torch.randperm(len(x)).split(64):
            moved = x[rows].roll(torch.randint(-1, 2, (2,)).tolist(), (2, 3))
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(moved), y[rows]).backward()
            optimizer.step()
    net.eval()


def fan_outs(net: nn.Sequential, sample: torch.Tensor) -> tuple[list[torch.Tensor], int]:
    """The synapses that leave each input and each ReLU, with pools folded in; and the neurons."""
    found, neurons, x = [], 0, torch.ones_like(sample, requires_grad=True)
    y = x
    for layer in copy.deepcopy(net):
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layer.weight.data.fill_(1)
            y = layer(y)
            found.append(torch.autograd.grad(y.sum(), x)[0])
            neurons += y.numel()
            x = y = torch.ones_like(y, requires_grad=True)
        else:
            y = 4 * layer(y) if isinstance(layer, nn.AvgPool2d) else layer(y)
    return found, neurons


def recipes(batches: list[torch.Tensor]) -> Iterator[tuple[str, Any]]:
    for mode in "Max", "99.9%", "99%":
        yield f"{mode} by layer", ann2snn.RateCodingRecipe(batches, mode)
        options = {"channel_wise": True, "half_threshold": True}
        yield f"{mode} by channel", ann2snn.RateCodingRecipe(batches, mode, **options)
    yield "threshold balancing", ann2snn.LocalThresholdBalancingRecipe(batches)


def rate_coded(
    net: nn.Sequential, snn: nn.Module, x: torch.Tensor, y: torch.Tensor, spiking_inputs: bool
) -> Iterator[tuple[float, float]]:
    """The work and the accuracy after each further step.

    Without `spiking_inputs`, pixels are constant currents, and their synapses are counted once.
    """
    (first, *others), neurons = fan_outs(net, x[:1])
    fired: list[torch.Tensor] = []
    spiking = [module for module in snn.modules() if isinstance(module, neuron.BaseNode)]
    hooks = [m.register_forward_hook(lambda _, __, out: fired.append(out)) for m in spiking]
    functional.reset_net(snn)
    synops, votes = 0.0 if spiking_inputs else float(((x > 0) * first).sum()), torch.zeros(1)
    try:
        for step in range(1, STEPS + 1):
            given = (x * step).round() - (x * (step - 1)).round() if spiking_inputs else x
            fired.clear()
            with torch.no_grad():
                votes = votes + snn(given)
            synops += float((given * first).sum()) * spiking_inputs
            synops += sum(float((s * f).sum()) for s, f in zip(fired, others, strict=True))
            work = SYNOP * synops / len(x) + UPDATE * neurons * step
            yield work, float((votes.argmax(1) == y).float().mean())
    finally:
        for hook in hooks:
            hook.remove()


def single_spikes(
    net: nn.Module, calibration: torch.Tensor, x: torch.Tensor, y: torch.Tensor
) -> Iterator[tuple[float, float, str]]:
    file = io.BytesIO()
    torch.onnx.export(net, x[:1], file, dynamo=False)
    for tolerance in 0.07, 0.1, 0.14, 0.2, 0.28, 0.4:
        model = onnx.load_model_from_string(file.getvalue())
        program = onespike.compile(model, calibration, tolerance=tolerance)
        work = SYNOP * program.stats.synops + UPDATE * program.stats.updates
        accuracy = np.mean(program.run(x, saturate=True).argmax(1) == y.numpy())
        yield work, float(accuracy), f"tolerance {tolerance}, period {program.stats.period}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("mnist", type=Path, help=".npz: calibration_x and _y, test_x and _y")
    data = np.load(parser.parse_args().mnist)
    known, x = (
        torch.tensor(data[f"{part}_x"] / 255, dtype=torch.float32).reshape(-1, 1, 28, 28)
        for part in ("calibration", "test")
    )
    labels, y = (torch.tensor(data[f"{part}_y"]).long() for part in ("calibration", "test"))
    torch.manual_seed(0)
    for name, net in networks().items():
        train(net, known, labels)
        source = float((net(x).argmax(1) == y).float().mean())
        results = {"onespike": list(single_spikes(net, known[:CALIBRATION], x, y))}
        for recipe_name, recipe in recipes(list(known[:CALIBRATION].split(500))):
            snn = ann2snn.Converter(recipe).convert(copy.deepcopy(net))
            for kind, spiking_inputs in ("rates, spiking inputs", True), ("rates, currents", False):
                found = results.setdefault(kind, [])
                best = min((work for work, _, _ in found), default=np.inf)
                for step, (work, accuracy) in enumerate(rate_coded(net, snn, x, y, spiking_inputs)):
                    if accuracy >= source - DROP:
                        found.append((work, accuracy, f"{recipe_name}, {step + 1} steps"))
                    if accuracy >= source - DROP or work > best:
                        break
        print(f"{name}: the source has {source:.2%}")
        for kind, found in results.items():
            work, accuracy, how = min(each for each in found if each[1] >= source - DROP)
            print(f"  {kind}: {work:.3g} µJ, {accuracy:.2%} ({how})", flush=True)


if __name__ == "__main__":
    main()
