"""One neuron is one unit: its firing time, against the unit's sum, traces the activation."""

import numpy as np
from matplotlib.figure import Figure
from onnx import parser

import onespike

UNITS = {"π": "Clip(z, zero, one)", "ReLU": "Relu(z)", "sigmoid": "Sigmoid(z)"}

z = np.linspace(-4, 4, 401)[:, None]
figure = Figure(figsize=(6, 4), layout="constrained")
axes = figure.subplots()
for name, node in UNITS.items():
    model = parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        unit (float[N, 1] z) => (float[N, 1] y) <float zero = {{0}}, float one = {{1}}> {{
            y = {node}
        }}""")
    program = onespike.compile(model, input_range=(-4, 4), target="ideal")
    *_, times = program.trace(z).values()  # the last population is the unit's neuron
    axes.plot(z, times, label=name)
    print(f"{name}: error {program.accuracy.error:.1g}")
axes.set(xlabel="sum", ylabel="firing time (early is large)")
axes.legend()
figure.savefig("temporal_coding.png")
