"""Times DataLoader workers. They run on through the waits that the experiment spares, so their pace bounds a gain."""

import functools
import inspect
import multiprocessing
import sys
import time
from collections.abc import Callable
from typing import Any

import _fvm_hooks


@functools.cache
def busy() -> Any:
    """A double in shared memory: the nanoseconds that workers have been busy, each over the number in its loader."""
    return multiprocessing.RawValue("d")


def watch() -> Callable[[], None]:
    """Times the workers that start from now on, until the function that it returns is called."""
    from torch.utils.data._utils import worker

    stock = worker._worker_loop
    # multiprocessing pickles a partial without its attributes, so a spawned worker finds its own stock loop.
    worker._worker_loop = functools.update_wrapper(functools.partial(_timed_loop, busy()), stock, assigned=())
    sys.path.append(_fvm_hooks.FOLDER)  # A spawned worker imports this module.

    def stop() -> None:
        worker._worker_loop = stock
        _fvm_hooks.take_folder_off_the_path()

    return stop


def _timed_loop(total: Any, *arguments: Any, **options: Any) -> None:
    """A worker is busy whenever it is not waiting to be given its next batch's indices."""
    from torch.utils.data._utils import worker

    loop = inspect.unwrap(worker._worker_loop)
    named = inspect.signature(loop).bind(*arguments, **options).arguments
    queue, since = named["index_queue"], 0
    get = queue.get

    def timed_get(*arguments: Any, **options: Any) -> Any:
        nonlocal since
        now, must_wait = time.monotonic_ns(), queue.empty()
        if since:
            total.value += (now - since) / named["num_workers"]
        try:
            return get(*arguments, **options)
        finally:
            since = time.monotonic_ns() if must_wait else now

    queue.get = timed_get
    loop(*arguments, **options)
