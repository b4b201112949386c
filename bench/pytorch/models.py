"""Whole models that wait in copies, masks and uploads, with and without fvm.torch. Their weights are random."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from measure import DEVICE, Bench, Program, Row, Work
from torch import nn


def models(bench: Bench) -> Iterator[Row]:
    torch.manual_seed(1)
    with torch.no_grad():
        for case, make, rounds in MODELS:
            yield from bench.compare_with_noise(case, make(), rounds)


def actor() -> Work:
    """100 steps of 8 damped point masses, which live on the host, under a policy on the device."""
    policy = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 3)).to(DEVICE)

    def roll_out() -> Any:
        state, values = np.linspace(-1, 1, 32, dtype=np.float32).reshape(8, 4), []
        for _ in range(100):
            output = policy(torch.as_tensor(state, device=DEVICE))
            force = output[:, :2].tanh().cpu().numpy()
            values.append(output[:, 2].tolist())
            state += 0.05 * np.hstack([state[:, 2:], force - 0.1 * state[:, 2:]])
        return values

    return roll_out


def experts() -> Work:
    """32 tokens go through 4 layers. In each, a token visits 2 of 8 experts, which a loop in Python serves in turn."""

    def expert() -> Any:
        return nn.Sequential(nn.Linear(512, 1024), nn.SiLU(), nn.Linear(1024, 512)).to(DEVICE)

    layers = [(nn.Linear(512, 8).to(DEVICE), [expert() for _ in range(8)]) for _ in range(4)]
    tokens = torch.randn(32, 512, device=DEVICE)

    def forward() -> Any:
        x = tokens
        for router, group in layers:
            weights, chosen = router(x).softmax(-1).topk(2)
            output = x.clone()
            for number in chosen.unique().tolist():
                rows, ranks = torch.where(chosen == number)
                output.index_add_(0, rows, group[number](x[rows]) * weights[rows, ranks, None])
            x = output
        return x.sum(1)

    return forward


def detector() -> Work:
    """One image. The threshold is low enough for random weights to find something."""
    from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn as network

    model = network(weights=None, weights_backbone=None, box_score_thresh=0.01).eval().to(DEVICE)
    image = torch.rand(3, 320, 320, device=DEVICE)

    def detect() -> Any:
        (found,) = model([image])
        return [found["boxes"], found["labels"], found["scores"]]

    assert len(detect()[0]) > 0
    return detect


def generation() -> Work:
    """Hugging Face's `generate` makes 8 tokens, greedily."""
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.device(DEVICE):
        model = GPT2LMHeadModel(GPT2Config()).eval()
    prompt = torch.randint(1000, (1, 16), device=DEVICE)
    options = {"attention_mask": torch.ones_like(prompt), "pad_token_id": 0, "do_sample": False}
    return lambda: model.generate(prompt, max_new_tokens=8, **options)


MODELS: list[Program] = [
    ("an RL actor", actor, 60),
    ("an eager mixture of experts", experts, 100),
    ("a detector, Faster R-CNN", detector, 100),
    ("text generation, GPT-2", generation, 60),
]
