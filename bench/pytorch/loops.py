"""Loops whose waits can really be removed, for gains.py. Each yields a step's values, and starts anew on each call."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from measure import DEVICE
from torch import nn

import fvm

WIDE, IMAGES = 4096, (32, 3, 224, 224)


@dataclass
class Waits:
    """One line for each kind of wait. Those that are `removed` do as the report advises."""

    removed: tuple[str, ...] = ()

    def read(self, value: Any) -> Any:
        return fvm.item_async(value) if "read" in self.removed else value.item()

    def second(self, value: Any) -> Any:
        return fvm.item_async(value) if "second" in self.removed else value.item()

    def upload(self, pinned: Any) -> Any:
        return pinned.to(DEVICE, non_blocking="upload" in self.removed)


@dataclass
class Loop:
    name: str
    run: Callable[[Waits], Iterator[list[Any]]]
    lines: tuple[str, ...] = ("read",)
    # For the experiment, and for one round of timing.
    steps: int = 500
    timed_steps: int = 60
    # A host's speed drifts by a tenth within a second, so a loop that it paces is timed in many short rounds.
    bursts: int = 1


def keep_busy(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


class Slow(torch.utils.data.Dataset):  # type: ignore[misc]
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def __len__(self) -> int:
        return 10_000

    def __getitem__(self, index: int) -> int:
        time.sleep(self.seconds)
        return index


class Training:
    def __init__(self, make: Callable[[], Any], shape: tuple[int, ...]) -> None:
        torch.manual_seed(1)
        with torch.device(DEVICE):
            self.model, self.labels = make(), torch.randint(10, shape[:1])
        self.pinned = torch.randn(shape).pin_memory()
        self.inputs = self.pinned.to(DEVICE)
        self.weights = list(self.model.parameters())
        self.first = [weight.detach().clone() for weight in self.weights]

    def loop(
        self, name: str, *lines: str, loading: float = 0, pace: float = 0, norms: bool = False, **steps: int
    ) -> Loop:
        """The host is busy `loading` each batch. With a `pace`, a worker delivers a batch that often."""

        def run(waits: Waits) -> Iterator[list[Any]]:
            torch._foreach_copy_([weight.detach() for weight in self.weights], self.first)
            for _ in torch.utils.data.DataLoader(Slow(pace), None, num_workers=1) if pace else itertools.count():
                keep_busy(loading)
                x = waits.upload(self.pinned) if "upload" in lines else self.inputs
                loss = nn.functional.cross_entropy(self.model(x), self.labels)
                gradients = torch.autograd.grad(loss, self.weights)
                torch._foreach_add_([weight.detach() for weight in self.weights], gradients, alpha=-0.001)
                values = [waits.read(each.norm()) for each in gradients] if norms else [waits.read(loss.detach())]
                yield [*values, waits.second(gradients[0].sum())] if "second" in lines else values

        return Loop(name, run, ("read", *lines), **steps)


def network(width: int, depth: int, batch: int) -> Training:
    def make() -> Any:
        return nn.Sequential(*(layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.Tanh())))

    return Training(make, (batch, width))


def generation() -> Loop:
    """A decoder with a cache makes a token a step, and the host asks whether it is the last. It never stops for one."""
    torch.manual_seed(1)
    with torch.device(DEVICE):
        embedding = torch.randn(1000, WIDE, dtype=torch.bfloat16)
        layers = [
            torch.randn(12 * WIDE, WIDE, dtype=torch.bfloat16)
            .div_(WIDE**0.5)
            .split([3 * WIDE, WIDE, 4 * WIDE, 4 * WIDE])
            for _ in range(12)
        ]
        cache = torch.empty(len(layers), 2, 1, 32, 64, WIDE // 32, dtype=torch.bfloat16)
    linear, norm = nn.functional.linear, partial(nn.functional.layer_norm, normalized_shape=[WIDE])

    def run(waits: Waits) -> Iterator[list[Any]]:
        cache.zero_()
        token = torch.ones(1, dtype=torch.long, device=DEVICE)
        for position in itertools.cycle(range(64)):
            x = embedding[token]
            for (mix, out, up, down), past in zip(layers, cache, strict=True):
                parts = linear(norm(x), mix).view(3, 1, 32, -1)
                past[:, :, :, position] = parts[1:]
                seen = nn.functional.scaled_dot_product_attention(parts[0, :, :, None], past[0], past[1])
                x = x + linear(seen.reshape(1, WIDE), out)
                x = x + nn.functional.gelu(linear(norm(x), up)) @ down
            token = linear(norm(x), embedding).argmax(1)
            yield [waits.read(token)]

    return Loop("text generation", run, timed_steps=16, bursts=4)


def loops() -> Iterator[Loop]:
    deep, wide = network(256, 24, 64), network(WIDE // 4, 8, WIDE * 4)
    yield deep.loop("host-bound", timed_steps=8, bursts=12)
    yield wide.loop("GPU-bound")
    yield wide.loop("slow loading", loading=0.002)
    yield wide.loop("slow loading, and a second wait right behind", "second", loading=0.002)
    yield generation()
    yield wide.loop("a DataLoader's worker holds it back", pace=0.009, steps=150, timed_steps=40)

    import torchvision

    resnet = Training(torchvision.models.resnet50, IMAGES)
    yield resnet.loop("ResNet-50, slow loading", loading=0.008, steps=110, timed_steps=20)
    yield resnet.loop("the same, with a blocking upload", "upload", loading=0.008, steps=220, timed_steps=20)
    yield wide.loop("slow loading, and each gradient's norm", loading=0.002, norms=True, steps=250)
    yield wide.loop(
        "slow loading, and a worker that would hold it back", loading=0.002, pace=0.0048, steps=250, timed_steps=80
    )
