"""The report with real PyTorch. python/tests/test_report.py and test_what_if.py have the details."""

import contextlib
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from installing import installed, without_a_compiler
from setups import python, with_driver

import fvm

# Enough for a figure for one line.
STEPS = 80


@pytest.fixture
def step(driver, number):
    """Enqueues 2 ms of work, whose result is its argument."""
    return lambda value, stream=0: driver.store(stream, number.data_ptr(), value, after=0.002)


@pytest.fixture
def endless_backlogs(driver):
    """The experiment's idle kernels run until they are stopped. The stand-in aborts if nothing stops one."""
    if not driver.is_standin:
        pytest.skip("needs the stand-in driver")
    driver.cuda.standin_hold_idle_kernels(True)
    yield
    driver.cuda.standin_hold_idle_kernels(False)


def row_of(report, word):
    (row,) = (line for line in report.lines if word in line.source)
    return row


def test_each_kind_of_wait_is_one_call_at_its_line(torch, driver, number):
    eight, weight, stream = torch.arange(8).cuda(), torch.ones(8, requires_grad=True), torch.cuda.current_stream()
    on_device, gradient = weight.cuda(), torch.ones(8).cuda()
    ways = [
        ("item", "item_async", lambda: number.item()),
        ("item", "torch.where", lambda: 1 if number else 0),
        ("item", "item_async", lambda: f"{number:3d}"),
        ("item", "no remedy", lambda: torch.zeros(number)),
        ("item", "item_async", lambda: fvm.item(number)),
        ("item", "item_async", lambda: fvm.items([number, number])),
        ("sync", "already running ahead", lambda: fvm.item_async(number).result()),
        ("tolist", "non_blocking", lambda: eight.tolist()),
        ("cpu", "non_blocking", lambda: eight.cpu()),
        ("copy", "non_blocking", lambda: torch.empty_like(eight, device="cpu").copy_(eight)),
        ("copy", "gradient", lambda: on_device.backward(gradient, retain_graph=True)),
        ("upload", "non_blocking", lambda: torch.tensor(1.0, device="cuda")),
        ("sync", "remove", lambda: torch.cuda.synchronize()),
        ("sync", "remove", lambda: stream.synchronize()),
        ("sync", "remove", lambda: stream.record_event().synchronize()),
    ]
    if not driver.is_standin:
        ways += [
            ("nonzero", "torch.where", lambda: eight.nonzero()),
            ("nonzero", "torch.where", lambda: torch.where(eight > 2)),
            ("mask", "torch.where", lambda: eight[eight > 2]),
            ("upload", "index on the device", lambda: eight[[1, 2]]),
            ("item", "i[None]", lambda: eight[number]),
        ]
    for kind, advice, way in ways:
        way()
        with fvm.torch.report() as report:
            for _ in range(3):
                time.sleep(0.001)
                driver.store(0, number.data_ptr(), 1, after=0.01)
                way()
        (row,) = report.lines
        assert (row.file, row.line, row.kind, row.calls) == (__file__, way.__code__.co_firstlineno, kind, 3), row
        assert advice in row.advice, row


def test_what_does_not_wait_is_not_listed(torch, number):
    pinned = torch.zeros((), dtype=torch.int32, pin_memory=True)
    with fvm.torch.report() as report:
        pinned.copy_(number, non_blocking=True), number.copy_(pinned, non_blocking=True), pinned.item()
        pending = fvm.item_async(number)
    assert (report.lines, pending.result()) == ([], 1)


def test_reads_in_a_row_are_counted_exactly_and_told_to_share_a_wait(number):
    with fvm.torch.report() as report:
        for _ in range(300):
            number.item()
    assert [(row.kind, row.calls, "fvm.items" in row.advice) for row in report.lines] == [("item", 300, True)]


def test_a_wait_inside_pytorch_names_both_lines(number):
    with fvm.torch.report() as report:
        f"{number:3d}"
    (row,) = report.lines
    assert (row.source, Path(row.library.file).name) == ('f"{number:3d}"', "_tensor.py")
    assert ".item()" in row.library.source


def test_empty_cache_in_each_step_has_a_row(torch, number):
    torch.cuda.empty_cache()  # Older PyTorch would count each block that earlier tests have left as one more call.
    with fvm.torch.report() as report:
        for _ in range(5):
            torch.empty(1 << 22, dtype=torch.uint8, device="cuda")
            torch.cuda.empty_cache()
    row = row_of(report, "empty_cache")
    assert (row.kind, row.calls, row.library.function) == ("free", 5, "empty_cache")
    assert "misses waits in cuBLAS" in str(report)


def test_a_step_that_gains_a_wait_fails_the_check_in_the_docs(torch, number):
    page = (Path(__file__).parents[3] / "docs/report.md").read_text()
    names = {"train_step": lambda: fvm.lazy_item(number)}
    exec(page.split("## A test")[1].split("```python")[1].split("```")[0], names)
    names["test_a_step_does_not_wait"]()
    names["train_step"] = number.item
    with pytest.raises(AssertionError, match="item"):
        names["test_a_step_does_not_wait"]()


def test_a_signal_in_a_reported_wait_still_ends_it(driver, number, signal_soon):
    with fvm.torch.report(), driver.gate(0):
        signal_soon()
        with pytest.raises(KeyboardInterrupt):
            number.item()
        assert driver.is_busy(0)


@pytest.mark.parametrize("wait", ["item", "device", "event", "stream"])
def test_the_experiment_leaves_a_backlog_in_some_steps_and_changes_no_value(torch, driver, number, step, wait):
    stream, backlogs = torch.cuda.Stream(), 0
    waits = {
        "item": number.item,
        "device": torch.cuda.synchronize,
        "event": lambda: stream.record_event().synchronize(),
        "stream": stream.synchronize,
    }
    # A stream that the program names need not be the current one.
    with fvm.torch.report(what_if=True) as report, torch.cuda.stream(None if wait == "stream" else stream):
        for value in range(STEPS):
            time.sleep(0.001)
            step(value, stream.cuda_stream)
            assert waits[wait]() in (value, None)
            time.sleep(0.0003)
            backlogs += driver.is_busy(stream.cuda_stream)
    assert 0 < backlogs < STEPS
    (row,) = report.lines
    assert row.calls == STEPS
    assert row.gain is not None or row.remark == "too much noise"


@pytest.mark.parametrize("ends_first", [False, True])
def test_the_next_wait_cuts_a_backlog_short_and_so_does_the_end(driver, number, step, endless_backlogs, ends_first):
    def leaves_a_backlog():
        step(7)
        number.item()
        time.sleep(0.001)
        return driver.is_busy(0)

    with installed(), contextlib.ExitStack() as reporting:
        reporting.enter_context(fvm.torch.report(what_if=True))
        assert any(leaves_a_backlog() for _ in range(STEPS))
        if ends_first:
            reporting.close()
        assert number.item() == 7


def test_the_experiment_keeps_off_a_stream_that_an_op_may_have_destroyed(torch, driver, step):
    """MAGMA makes, waits for and destroys a stream inside one op. Here too, native code waits for a stream unseen."""
    stream = torch.cuda.Stream()
    with fvm.torch.report(what_if=True) as report:
        for value in range(STEPS):
            time.sleep(0.001)
            step(value, stream.cuda_stream)
            torch._C._CudaStreamBase.synchronize(stream)
            assert not driver.is_busy(stream.cuda_stream)
    assert [(row.gain, row.remark) for row in report.lines] == [(None, "left out: it waits for an op's own stream")]


def test_a_wait_under_the_allocators_lock_keeps_the_gil(torch):
    """Older PyTorch holds both in empty_cache(). The other thread asks for that lock as soon as it gets the GIL."""
    code = """
import faulthandler, threading, torch
number, freed, stream = torch.zeros((), dtype=torch.int32).cuda(), torch.empty(8, device="cuda"), torch.cuda.Stream()
freed.record_stream(stream)
done = threading.Event()
def watch():
    while not done.is_set(): torch._C._cuda_memoryStats(0)
with fvm.torch.report(what_if=True) as report:
    faulthandler.dump_traceback_later(20, exit=True)
    threading.Thread(target=watch).start()
    driver.store(stream.cuda_stream, number.data_ptr(), 1, after=0.5)
    del freed
    torch.cuda.empty_cache()
    done.set()
print([line.kind for line in report.lines])
"""
    run = with_driver(code)
    assert run.stdout == "['sync']\n", run.stderr


def test_few_calls_give_no_figure(number, step):
    with fvm.torch.report(what_if=True) as report:
        for value in range(10):
            step(value), number.item()
    assert [(row.gain, row.remark) for row in report.lines] == [(None, "too few calls")]


def test_threads_that_share_a_stream_are_left_out_and_get_their_values(torch, driver):
    def work(number):
        with driver.on_device(0):
            for value in range(STEPS):
                together.wait()
                driver.store(0, number.data_ptr(), value, after=0.001)
                assert number.item() == value

    numbers, together = [torch.zeros((), dtype=torch.int32).cuda() for _ in range(2)], threading.Barrier(2, timeout=20)
    with fvm.torch.report(what_if=True) as report, ThreadPoolExecutor(2) as pool:
        list(pool.map(work, numbers))
    (row,) = report.lines
    assert (row.calls, row.gain, row.remark) == (2 * STEPS, None, "left out: it waits on several threads or streams")


def test_another_threads_capture_survives_the_experiment(driver, number, step):
    captures, done, stream = threading.Event(), threading.Event(), driver.stream()

    def capture():
        with driver.on_device(0), driver.capture(stream):
            captures.set()
            done.wait()

    number.item()
    with fvm.torch.report(what_if=True) as report, ThreadPoolExecutor(1) as pool:
        capturing = pool.submit(capture)
        try:
            captures.wait()
            for value in range(STEPS):
                step(value)
                assert fvm.item(number) == value
        finally:
            done.set()
        capturing.result()
    assert report.lines[0].remark in ("", "it may be noise", "too much noise")


@pytest.mark.usefixtures("gpu")
def test_graphs_are_captured_and_replayed_amid_the_experiment(torch):
    total, values = torch.zeros(1).cuda(), []
    with fvm.torch.report(what_if=True) as report:
        for number in range(STEPS):
            if number % 7 == 0:
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.stream(torch.cuda.Stream()):
                    graph.capture_begin()
                    torch.cuda._sleep(4_000_000)
                    total += 1
                    graph.capture_end()
            graph.replay()
            values.append(total.item())
    assert (values, row_of(report, "total.item()").calls) == (list(range(1, STEPS + 1)), STEPS)


@pytest.mark.usefixtures("gpu")
def test_training_gives_the_same_bits_with_the_experiment(torch):
    def train():
        torch.manual_seed(1)
        layers = torch.nn.Linear(512, 2048), torch.nn.Dropout(), torch.nn.Linear(2048, 512)
        model, losses = torch.nn.Sequential(*layers).cuda(), []
        for _ in range(STEPS):
            x = torch.randn(512, 512).cuda() + torch.randn(512, device="cuda")
            torch.cuda._sleep(2_000_000)
            loss = (model(x) - x)[x > 0].square().mean()
            for weight, gradient in zip(model.parameters(), torch.autograd.grad(loss, model.parameters()), strict=True):
                weight.data -= 0.1 * gradient
            losses.append(loss.item())
        return losses, [weight.tolist() for weight in model.parameters()]

    plain = train()
    with fvm.torch.report(what_if=True) as report:
        assert train() == plain
    assert row_of(report, "x > 0").kind == "mask"


def test_a_graph_break_of_torch_compile_is_reported_at_its_line(torch, driver, number, step):
    def scale(x):
        x = x.sin()
        factor = number.item()
        return x * factor

    backend, x = ("eager", torch.ones(4)) if driver.is_standin else ("inductor", torch.ones(4).cuda())
    compiled = torch.compile(scale, backend=backend, dynamic=True)
    with installed():
        step(2)
        expected = compiled(x).tolist()
        with fvm.torch.report(what_if=True) as report, torch._dynamo.config.patch(error_on_recompile=True):
            results = [(step(2), compiled(x))[1] for _ in range(STEPS)]
    assert all(result.tolist() == expected for result in results)
    (row,) = report.lines
    assert (row.kind, row.calls) == ("item", STEPS)
    assert row.source == "factor = number.item()" or (torch.__version__ < "2.11" and row.source == "def scale(x):")


def launch(folder, program, *arguments, **environment):
    """The content of each file that it wrote."""
    prelude = f"import sys; sys.path.append({str(Path(__file__).parents[3] / 'python/tests')!r})\n"
    (folder / "train.py").write_text(prelude + program)
    options = "--what-if", "--report-file", folder / "out.json"
    run = python("-m", "fvm.torch", *options, folder / "train.py", *arguments, **environment)
    assert run.returncode == 0, run.stderr
    return {file.name: json.loads(file.read_text())["lines"] for file in folder.glob("out*.json")}, run


LOADING = """
import driver, time, torch

class Slow(torch.utils.data.Dataset):
    def __len__(self): return 56
    def __getitem__(self, index): return time.sleep(0.05) or index

if __name__ == "__main__":
    device, number = driver.Driver(), torch.zeros((), dtype=torch.int32).cuda()
    for batch in torch.utils.data.DataLoader(Slow(), num_workers=1, multiprocessing_context=sys.argv[1]):
        device.store(0, number.data_ptr(), int(batch), after=0.02)
        assert number.item() == batch
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_loop_that_its_workers_hold_back_is_promised_no_gain(torch, tmp_path, method):
    """Also without a compiler."""
    files, _ = launch(tmp_path, LOADING, method, **without_a_compiler(tmp_path))
    (row,) = (row for row in files.pop("out.json") if row["kind"] == "item")
    assert (files, row["calls"], row["remark"]) == ({}, 56, "DataLoader workers set the pace")
    assert row["gain"] < 0.1


def test_workers_from_before_the_report_leave_only_an_upper_bound(torch, driver, number):
    batches = iter(torch.utils.data.DataLoader(range(STEPS), num_workers=1, multiprocessing_context="fork"))
    with fvm.torch.report(what_if=True) as report:
        for _ in batches:
            time.sleep(0.01)
            driver.store(0, number.data_ptr(), 1, after=0.01)
            number.item()
    (row,) = report.lines
    assert row.gain is None
    assert "workers from before the report" in row.remark or row.remark == "too much noise"


RANKS = """
import driver, os, subprocess, time
other = "RANK" in os.environ or subprocess.Popen([sys.executable, *sys.argv], env=os.environ | {"RANK": "1"})
import torch
rank, device = int(other is True), driver.Driver()
torch.distributed.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
where, number = "cpu" if device.is_standin else "cuda", torch.zeros((), dtype=torch.int32).cuda()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False).to(where))
x = torch.full((1,), 2.0 * rank).to(where)
for step in range(60):
    model(x).sum().backward()
    device.store(0, number.data_ptr(), step, after=0.002)
    assert number.item() == step
assert model.module.weight.grad.tolist() == [[60]]
torch.distributed.destroy_process_group()
sys.exit(0 if rank else other.wait())
"""


def test_ddp_runs_and_each_rank_says_that_it_has_no_gain(torch, tmp_path, site_python):
    environment = {"executable": site_python, "PYTHONPATH": None, "GLOO_SOCKET_IFNAME": "lo"}
    files, run = launch(tmp_path, RANKS, tmp_path / "store", **environment)
    assert sorted(files) == ["out.json", "out.rank1.json"], run.stderr
    for rows in files.values():
        (row,) = (row for row in rows if "number.item()" in row["source"])
        assert (row["calls"], row["gain"]) == (60, None)
        assert "other ranks" in row["remark"]
