"""Signal handlers during a read's long wait, and threads that are in one when Python exits."""

import contextlib
import io
import signal
import sys
import traceback

import numpy as np
import pytest
from installing import installed, ways_to_read
from setups import with_driver


class Preempted(Exception):
    pass


def preempt(*_):
    raise Preempted


def uses(torch):
    """Much of this native code clears whatever error a read gives it."""
    array, tensor = np.arange(4), torch.arange(4)
    return ways_to_read(torch) | {
        "NumPy's index": lambda n: array[n],
        "NumPy's slice": lambda n: array[:n],
        "NumPy's size": np.zeros,
        "NumPy's shape": lambda n: np.empty((n, n)),
        "NumPy's element": lambda n: array.__setitem__(0, n),
        "a list's index": lambda n: [0, 1][n],
        "a range": range,
        "an op's size": torch.zeros,
        "an op's sizes": lambda n: tensor.view(n, 4),
        "an op's list of sizes": lambda n: tensor.reshape([4, n]),
        "an op's index": lambda n: tensor[n],
        "an op's slice": lambda n: tensor[:n],
        "an op's integer": lambda n: tensor.topk(n),
        "an op's number": lambda n: tensor.add(tensor, alpha=n),
        "a tensor's element": lambda n: torch.tensor([n, n]),
    }


@pytest.mark.parametrize(("handler", "kind"), [(signal.default_int_handler, KeyboardInterrupt), (preempt, Preempted)])
def test_a_handlers_exception_ends_the_wait_and_reaches_the_program_once(
    torch, driver, number, signal_soon, handler, kind
):
    with installed():
        for name, use in uses(torch).items():
            with driver.gate(0):
                signal_soon(handler)
                with pytest.raises(kind) as raised:
                    use(number)
                assert driver.is_busy(0), name
            assert (traceback.extract_tb(raised.tb)[-1].name == "preempt") == (handler is preempt), name
        assert number.item() == 1


def test_an_exception_that_is_swallowed_outright_is_raised_by_the_same_statement(driver, number, signal_soon):
    # NumPy takes a sequence whose length fails for a scalar.
    sequence, steps = type("Lazy", (), {"__len__": number.item, "__getitem__": None})(), []
    with installed(), driver.gate(0):
        signal_soon(preempt)
        try:
            steps.append(np.array(sequence, dtype=object).shape)
        except Preempted:
            steps.append("caught")
    assert steps == ["caught"]


def test_a_debuggers_trace_function_survives(driver, number, signal_soon):
    events, previous = [], sys.gettrace()

    def trace(frame, event, _):
        events.append((frame.f_code.co_name, event))
        return trace

    def interrupted():
        with contextlib.suppress(KeyboardInterrupt):
            np.arange(4)[number]

    with installed(), driver.gate(0):
        signal_soon()
        sys.settrace(trace)
        interrupted()
        survivor = sys.gettrace()
        sys.settrace(previous)
    assert survivor is trace
    assert ("interrupted", "return") in events
    assert ("interrupted", "opcode") not in events


def states(torch):
    return {
        "plain": contextlib.nullcontext,
        "no_grad": torch.no_grad,
        "inference": torch.inference_mode,
        "autocast": lambda: torch.autocast("cpu"),
        "below autograd": torch._C._AutoDispatchBelowAutograd,
    }


def test_a_handler_computes_and_saves_with_the_callers_state(torch, driver, number, signal_soon):
    weight = torch.ones(2, 2, requires_grad=True)

    def observe():
        product, counter, checkpoint = weight @ weight, torch.zeros(1), io.BytesIO()
        torch.save(product, checkpoint)
        counter += 1
        return (
            repr(torch.load(io.BytesIO(checkpoint.getvalue()), weights_only=True)),
            repr(product),
            counter.is_inference() or counter._version,
            torch.is_grad_enabled(),
            repr(torch._C._dispatch_tls_local_include_set()),
            repr(torch._C._dispatch_tls_local_exclude_set()),
        )

    def observe_during(use):
        seen = []
        with driver.gate(0) as open_gate:
            signal_soon(lambda *_: (open_gate(), seen.append(observe())))
            use(number)
        return seen

    with installed():
        for name, state in states(torch).items():
            for how in ("item", "bool", "as an argument", "NumPy's index", "an op's number"):
                use = uses(torch)[how]
                with state():
                    assert observe_during(use) == [observe()], (name, how)


def test_a_handler_may_read_and_the_wait_goes_on(driver, number, signal_soon):
    with installed(), driver.gate(0) as open_gate:
        signal_soon(lambda *_: (open_gate(), number.item()))
        assert number.item() == 1


def test_a_daemon_thread_may_be_in_a_read_while_python_exits(torch):
    """The value arrives while Python is exiting. Stock PyTorch would abort then, as it asks for the GIL."""
    code = """
import os, threading, time, torch
fvm.torch.install()
number, gate = torch.ones(()).cuda(), driver.gate(0)
number.item()

class Last:
    def __del__(self, sleep=time.sleep, open_gate=gate.__enter__(), exiting=sys.is_finalizing, write=os.write):
        sleep(0.5)
        open_gate()
        sleep(0.2)
        write(1, b'%r' % exiting())

sys.modules["last"], sleeps = Last(), fvm.counters()["sleeps"]
threading.Thread(target=number.item, daemon=True).start()
while fvm.counters()["sleeps"] == sleeps:
    time.sleep(0.01)
"""
    run = with_driver(code)
    assert (run.stdout, run.returncode) == ("True", 0), run.stderr
