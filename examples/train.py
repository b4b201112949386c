"""Trains a small network on made-up data, and waits for the GPU as most scripts do. docs/what-if.md goes through it.

With --advised, it makes the changes that the report advises.
"""

import sys
import time

import numpy as np
import torch
from torch import nn

import fvm

STEPS, BATCH, FEATURES, WIDTH, CLASSES = 500, 4096, 64, 2048, 10
ADVISED = "--advised" in sys.argv

torch.manual_seed(1)
with torch.device("cuda"):
    hidden = [layer for inputs in (FEATURES, WIDTH, WIDTH) for layer in (nn.Linear(inputs, WIDTH), nn.ReLU())]
    model = nn.Sequential(*hidden, nn.Linear(WIDTH, CLASSES))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
chance = np.random.default_rng(1)
history = []

for step in range(STEPS):
    if step == 10:  # The first steps load kernels.
        start = time.perf_counter()
    batch = torch.from_numpy(chance.standard_normal((BATCH, FEATURES), dtype=np.float32))
    x = batch.cuda(non_blocking=ADVISED)
    labels = x[:, :CLASSES].argmax(1)
    scores = model(x)
    loss = nn.functional.cross_entropy(scores, labels)
    accuracy = (scores.argmax(1) == labels).float().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if ADVISED:
        history.append({"loss": fvm.lazy_item(loss), "accuracy": fvm.lazy_item(accuracy)})
    else:
        metrics = {"loss": loss.item()}
        metrics["accuracy"] = accuracy.item()
        history.append(metrics)

last = {name: float(value) for name, value in history[-1].items()}
print(f"{(time.perf_counter() - start) / (STEPS - 10) * 1000:.2f} ms a step, and in the end {last}")
