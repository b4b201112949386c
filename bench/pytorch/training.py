"""ResNet-50 training that logs its loss at every step: alone, or as one rank of several under torchrun."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from measure import DEVICE, Bench, Row

import fvm

Step = Callable[[], Any]


def log_nothing(step: Step) -> list[Any]:
    return [step(), step()]


def log_by_item(step: Step) -> Any:
    return step().item()


def log_a_step_behind(step: Step) -> list[Any]:
    first, second = fvm.item_async(step()), fvm.item_async(step())
    return [first.result(), second.result()]


def training(bench: Bench) -> Iterator[Row]:
    import torchvision

    torch.manual_seed(1)
    torch.backends.cudnn.deterministic = True  # So that the losses can be compared exactly.
    model = torchvision.models.resnet50().to(DEVICE)
    distributed = torch.distributed.is_torchelastic_launched()
    if distributed:
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
        torch.manual_seed(torch.distributed.get_rank())
    weights = [weight.detach() for weight in model.parameters()]
    first_weights = [weight.clone() for weight in weights]
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)

    def reset(_: int) -> None:
        torch._foreach_copy_(weights, first_weights)
        if distributed:
            torch.distributed.barrier()

    def train(images: Any, labels: Any) -> Any:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    # A step's time drifts by far more than the target allows, so the two sides alternate as often as they can.
    compare = partial(bench.compare, target=1.01, rounds=25 if distributed else 100, reset=reset)
    for size in bench.batches:
        step = partial(train, torch.randn(size, 3, 224, 224).to(DEVICE), torch.randint(1000, (size,)).to(DEVICE))
        name = f"ResNet-50 step, batch {size}{', 2 DDP ranks' * distributed}"
        yield compare(f"{name}, `item()`", partial(log_by_item, step))
        unlogged, logged = partial(log_nothing, step), partial(log_a_step_behind, step)
        yield compare(f"{name}, `fvm.item_async`", unlogged, logged, against="not logging", per=2)
    if distributed:
        torch.distributed.destroy_process_group()


def ddp(bench: Bench) -> Iterator[Row]:
    """Runs `training` as two ranks that share the card, and passes on the first one's rows."""
    with tempfile.NamedTemporaryFile("r") as report:
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        options = [f"--scale={bench.scale}", f"--json={report.name}", "--batches", *map(str, bench.batches)]
        command = [*torchrun, "--nproc-per-node=2", str(Path(__file__).with_name("run.py")), "training", *options]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        for row in json.load(report)["rows"]:
            yield Row(**row)
