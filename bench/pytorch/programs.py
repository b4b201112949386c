"""Whole solvers that read often, with and without fvm.torch."""

import random
from collections.abc import Iterator
from typing import Any

import torch
from measure import DEVICE, Bench, Program, Row, Work


def programs(bench: Bench) -> Iterator[Row]:
    torch.manual_seed(1)
    for case, make, rounds in PROGRAMS:
        yield from bench.compare_with_noise(case, make(), rounds)


def conjugate_gradient() -> Work:
    """A dense system of 1024 unknowns, with the step sizes computed on the host: two reads an iteration."""
    factor = torch.randn(1024, 1024, dtype=torch.float64, device=DEVICE)
    a = factor @ factor.T + 10 * torch.eye(1024, device=DEVICE)
    b = a.sum(1)

    def solve() -> Any:
        x, r, p = torch.zeros_like(b), b.clone(), b.clone()
        squared = r.dot(r).item()
        while squared > 1e-12:
            q = a @ p
            step = squared / p.dot(q).item()
            x.add_(p, alpha=step)
            r.sub_(q, alpha=step)
            previous, squared = squared, r.dot(r).item()
            p = r.add(p, alpha=squared / previous)
        return x

    assert (solve() - 1).abs().max() < 1e-6
    return solve


def lbfgs() -> Work:
    """40 iterations on Rosenbrock's function in 1000 dimensions."""

    def minimise() -> Any:
        x = torch.zeros(1000, device=DEVICE, requires_grad=True)
        optimizer = torch.optim.LBFGS([x], max_iter=40, line_search_fn="strong_wolfe")

        def loss() -> Any:
            optimizer.zero_grad()
            value = (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
            value.backward()
            return value.detach()

        optimizer.step(loss)
        return x.detach()

    return minimise


def dopri5() -> Work:
    """256 trajectories of a cubic spiral."""
    from torchdiffeq import odeint

    a = torch.tensor([[-0.1, 2.0], [-2.0, -0.1]], device=DEVICE)
    start, times = torch.randn(256, 2, device=DEVICE), torch.linspace(0, 0.25, 5, device=DEVICE)
    return lambda: odeint(lambda _, y: y**3 @ a, start, times, rtol=1e-5, atol=1e-7, method="dopri5")


def resize() -> Work:
    """16 square cut-outs of an image, each resized for CLIP, as Disco Diffusion does in every step."""
    from resize_right import resize

    image = torch.rand(1, 3, 512, 512, device=DEVICE)
    cuts = [image[..., :size, :size] for size in random.Random(1).sample(range(225, 512), 16)]
    return lambda: torch.cat([resize(cut, out_shape=[1, 3, 224, 224]) for cut in cuts]).sum((2, 3))


PROGRAMS: list[Program] = [
    ("conjugate gradient", conjugate_gradient, 40),
    ("`torch.optim.LBFGS`", lbfgs, 20),
    ("torchdiffeq's dopri5", dopri5, 40),
    ("ResizeRight's padding loop", resize, 100),
]
