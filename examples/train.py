"""Trains a small network on made-up data, and waits for the GPU as most scripts do. docs/report.md goes through it.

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
pending: fvm.Pending | None = None

for step in range(STEPS):
    if step == 10:  # The first steps load kernels.
        start = time.perf_counter()
    batch = torch.from_numpy(chance.standard_normal((BATCH, FEATURES), dtype=np.float32))
    x = batch.pin_memory().cuda(non_blocking=True) if ADVISED else batch.cuda()
    labels = x[:, :CLASSES].argmax(1)
    scores = model(x)
    loss = nn.functional.cross_entropy(scores, labels)
    accuracy = (scores.argmax(1) == labels).float().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if ADVISED:
        previous, pending = pending, fvm.item_async({"loss": loss, "accuracy": accuracy})
        if previous:
            history.append(previous.result())
    else:
        metrics = {"loss": loss.item()}
        metrics["accuracy"] = accuracy.item()
        history.append(metrics)

if pending:
    history.append(pending.result())
print(f"{(time.perf_counter() - start) / (STEPS - 10) * 1000:.2f} ms a step, and in the end {history[-1]}")
