"""Train a small PyTorch CNN, and write digits.onnx and digits.npz in this folder.

It needs torch, onnxscript and scikit-learn, whose digits train_demo.py credits.
"""

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

digits = load_digits()
images = np.float32(digits.images[:, None] / 16)
train, test, train_labels, labels = train_test_split(images, digits.target, random_state=0)

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(1, 8, 3, padding=1),
    nn.BatchNorm2d(8),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Dropout(0.1),
    nn.Linear(128, 10),
)
optimiser = torch.optim.Adam(model.parameters(), 0.01)
for _ in range(100):
    optimiser.zero_grad()
    nn.functional.cross_entropy(model(torch.tensor(train)), torch.tensor(train_labels)).backward()
    optimiser.step()

torch.onnx.export(model.eval(), (torch.tensor(train[:1]),), "digits.onnx")
np.savez("digits.npz", train=train, test=test, labels=labels)
