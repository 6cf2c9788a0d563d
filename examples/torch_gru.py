"""Train a small GRU to take the noise off tones, compile it, and stream signals through it.

It needs torch and onnxscript, and writes gru.onnx, gru.spk and tones.npz in this folder.
"""

import numpy as np
import torch
from torch import nn

import onespike

rng = np.random.default_rng(0)


def tones(count, frames):
    """Sines of random pitch and phase, with noise and without: `(count, frames, 1)`."""
    pitch, phase = rng.uniform(0.15, 0.4, (count, 1)), rng.uniform(0, 2 * np.pi, (count, 1))
    clean = np.float32(np.sin(pitch * np.arange(frames) + phase))[..., None]
    return clean + np.float32(rng.normal(0, 0.3, clean.shape)), clean


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.out = nn.GRU(1, 16, batch_first=True), nn.Linear(16, 1)

    def forward(self, x, h=None):
        y, h = self.gru(x, h)
        return self.out(y), h


torch.manual_seed(0)
model = Denoiser()
optimiser = torch.optim.Adam(model.parameters(), 0.02)
for _ in range(200):
    noisy, clean = map(torch.tensor, tones(32, 60))
    optimiser.zero_grad()
    nn.functional.mse_loss(model(noisy)[0], clean).backward()
    optimiser.step()

# One frame is exported, with the state as an input and an output.
frame, state = torch.zeros(1, 1, 1), torch.zeros(1, 1, 16)
names = {"input_names": ["x", "h_in"], "output_names": ["y", "h_out"]}
torch.onnx.export(model.eval(), (frame, state), "gru.onnx", **names)

calibration, (noisy, clean) = tones(60, 100)[0], tones(20, 100)
np.savez("tones.npz", calibration=calibration, test=noisy)
program = onespike.compile("gru.onnx", calibration, state={"h_out": "h_in"})
program.save("gru.spk")
print(program)

streamed = []
with program.stream() as live:
    for tone in noisy:
        live.reset()
        streamed += [live.step(frame) for frame in tone]
in_torch = model(torch.tensor(noisy))[0].detach().numpy()
for name, signal in {"given": noisy, "in PyTorch": in_torch, "in spikes": streamed}.items():
    print(f"RMS noise {name}: {np.sqrt(np.mean((np.ravel(signal) - clean.ravel()) ** 2)):.3f}")
