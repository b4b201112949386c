"""The experiment's gains, against those of really removing a wait from a simulated program."""

import random
from ctypes import c_int64, c_size_t, c_void_p

import pipeline
import pytest
from pipeline import TOGETHER, Run, true_gain

import fvm

A, B, C = range(3)


def work(host, device):
    return [("host", host / 8), ("launch", device / 8)] * 8


# One step of each, and the lines to check.
LOOPS = {
    "host-bound": ([*work(4, 1), ("wait", A)], [A]),
    "device-bound": ([*work(0.3, 4), ("wait", A)], [A]),
    "slow loading": ([("host", 2), *work(1, 3), ("wait", A)], [A]),
    "a second wait right behind": ([("host", 2), *work(1, 3), ("wait", A), ("wait", B)], [A, B, TOGETHER]),
    "an upload too": ([("host", 2), ("wait", B), *work(1, 3), ("wait", A)], [A, B, TOGETHER]),
    "a wait between two halves": (
        [("host", 1), *work(0.5, 2), ("wait", A), *work(2, 1), ("wait", B)],
        [A, B, TOGETHER],
    ),
    "a burst of reads": ([("host", 2), *work(1, 4), *[*work(0.03, 0.005), ("wait", A)] * 40], [A]),
    "many short steps": ([("host", 0.1), *work(0.1, 0.25), ("wait", A)] * 10, [A]),
    "three lines": ([("host", 2), ("wait", C), *work(1, 3), ("wait", A), ("wait", B)], [A, B, C, TOGETHER]),
    "a loader that holds the loop back": ([("load", 8), ("host", 1), *work(1, 3), ("wait", A)], [A]),
    "a loader that would": ([("load", 4.5), ("host", 2), *work(1, 3), ("wait", A)], [A]),
    "a loader that keeps up": ([("load", 1), ("host", 2), *work(1, 3), ("wait", A)], [A]),
}
# Uploads of weights, and then slow first steps.
SET_UP = [("host", 0.3), ("wait", 9)] * 400 + [("host", 500)]


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    return pipeline.build(tmp_path_factory.mktemp("pipeline"))


def repeat(step, steps=500, *, noise=0.05, seed=1):
    """The host's speed jitters from step to step, and drifts."""
    chance, drift, program = random.Random(seed), 0, []
    for _ in range(steps):
        drift = 0.98 * drift + chance.gauss(0, noise / 5)
        slowness = 2.718 ** (drift + chance.gauss(0, noise))
        program += [
            (name, amount * slowness) if name == "host" else (name, amount, *rest) for name, amount, *rest in step
        ]
    return program


@pytest.mark.parametrize("name", LOOPS)
def test_500_steps_give_the_true_gain(experiment, name):
    step, lines = LOOPS[name]
    program = repeat(step)
    run = Run(SET_UP + program, experiment=experiment)
    for line in lines:
        assert run.predicted(line)[0] == pytest.approx(true_gain(program, line), abs=0.04), line


def test_a_loader_that_sets_the_pace_is_named(experiment):
    gain, remark = Run(repeat(LOOPS["a loader that holds the loop back"][0]), experiment=experiment).predicted(A)
    assert (gain < 0.01, remark) == (True, "DataLoader workers set the pace")


def test_pauses_and_another_loop_in_between_do_not_spoil_the_gain(experiment):
    train, evaluate = LOOPS["slow loading"][0], [*work(0.3, 4), ("wait", B)]
    epoch = [*repeat(train, 100), ("host", 300), *repeat(evaluate, 60)]
    run = Run(epoch * 5, experiment=experiment)
    assert run.predicted(A)[0] == pytest.approx(true_gain(repeat(train), A), abs=0.03)
    assert run.predicted(B)[0] == pytest.approx(true_gain(repeat(evaluate), B), abs=0.03)


def test_a_line_that_waits_every_tenth_step_gets_a_gain(experiment):
    program = repeat([("host", 3), *work(1, 4.5)] * 10 + [("wait", A)], 60)
    assert Run(program, experiment=experiment).predicted(A)[0] == pytest.approx(true_gain(program, A), abs=0.02)


def test_a_line_that_waits_most_but_seldom_is_tried_beside_one_that_waits_at_every_step(experiment):
    program = repeat([("host", 1.2), ("wait", B)] * 100 + [*work(1, 60), ("wait", A)], 90)
    assert Run(program, experiment=experiment).predicted(A)[0] is not None


def test_few_steps_or_much_noise_give_no_figure(experiment):
    step = LOOPS["slow loading"][0]
    assert Run(repeat(step, 30), experiment=experiment).predicted(A) == (None, "too few calls")
    assert Run(repeat(step, 80, noise=0.7), experiment=experiment).predicted(A) == (None, "too much noise")


def test_many_lines_behind_one_backlog_do_not_each_wait_for_it(experiment):
    program = repeat([*work(0.5, 5), *[("wait", A), ("wait", B)] * 100])
    assert Run(program, experiment=experiment).time < 1.2 * Run(program).time


def test_the_experiment_ends_once_it_knows_enough(experiment):
    def added(steps):
        program = repeat([*work(3, 4), ("wait", A)], steps)
        return Run(program, experiment=experiment).time - Run(program).time

    assert 0 < added(1000) == added(2000)


@pytest.mark.parametrize(("other", "obstacle"), [(A, b"several threads"), (B, b"another thread")])
def test_lines_that_share_a_stream_with_another_thread_are_left_out(experiment, other, obstacle):
    run = Run(repeat([*LOOPS["slow loading"][0], ("wait", other, 2)]), experiment=experiment)
    assert run.predicted(A)[0] is None
    assert obstacle in experiment.obstacle(A)


def test_the_idle_kernel_runs_until_it_is_stopped_and_tells_how_much_was_left(driver):
    minute, stream, mailbox = 60 * 10**9, driver.stream(), driver.make("cuMemHostAlloc", c_size_t(16), 0)
    stop, left = c_int64.from_address(mailbox), c_int64.from_address(mailbox + 8)
    stop.value = left.value = 0
    driver.load(fvm.prefix / "_report/idle.ptx", "fvm_idle")
    driver.launch("fvm_idle", stream, c_int64(minute), c_void_p(mailbox), c_void_p(mailbox + 8))
    assert driver.is_busy(stream)
    stop.value = 1
    driver.synchronize()
    assert 0 < left.value <= minute
