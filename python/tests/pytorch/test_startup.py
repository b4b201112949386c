"""The launcher with real PyTorch. python/tests/test_launcher.py has the details."""

import pytest
from setups import python

RANKS = """
import os, subprocess, sys
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "backend:cudaMallocAsync" if "RANK" in os.environ else "backend:native"
import fvm
before = fvm.torch.installed()
import torch

def say(*words):
    os.write(1, " ".join(map(str, words)).encode() + b"\\n")

def work(name):
    value = torch.tensor(2.5).cuda().item()
    say(name, value, fvm.counters()["reads_polled"] + fvm.counters()["reads_synced"])

if __name__ == "__main__" and "RANK" in os.environ:
    say(before, fvm.torch.installed(), torch.get_num_threads(), torch.cuda.get_allocator_backend())
elif __name__ == "__main__":
    rank = subprocess.Popen([sys.executable, *sys.argv], env=os.environ | {"RANK": "1"})
    worker = torch.multiprocessing.get_context("spawn").Process(target=work, args=["worker"])
    worker.start()
    work("main")
    worker.join()
    rank.wait()
"""

LIGHTNING = """
import fvm, lightning, torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def training_step(self, batch):
        before = fvm.counters()
        value = batch.cuda().item()
        reads = sum(fvm.counters()[name] - before[name] for name in ("reads_polled", "reads_synced"))
        print(f"rank {self.global_rank} read {value} by {reads}\\n", end="", flush=True)
        return self.weight * 2

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

# The ranks train on the CPU, since Lightning gives each a GPU of its own. Named, the cluster is not probed for MPI.
quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
strategy = DDPStrategy(process_group_backend="gloo", cluster_environment=LightningEnvironment())
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy=strategy, max_steps=1, **quiet)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(4)))
"""


def launch(program, folder, executable):
    (folder / "train.py").write_text(program)
    run = python(
        "-m", "fvm.torch", "train.py", executable=executable, cwd=folder, PYTHONPATH=None, GLOO_SOCKET_IFNAME="lo"
    )
    assert run.returncode == 0, run.stderr
    return sorted(run.stdout.splitlines())


def test_settings_hold_and_every_process_of_a_job_is_installed(torch, tmp_path, site_python):
    lines = launch(RANKS, tmp_path, site_python)
    assert lines == ["False True 1 cudaMallocAsync", "main 2.5 1", "worker 2.5 1"]


def test_a_program_that_hides_every_gpu_is_installed_and_sees_none(torch):
    code = "import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''; os.environ['STANDIN_DEVICES'] = '0'\n"
    code += "import fvm, torch; print(fvm.torch.installed(), torch.cuda.is_available())"
    assert python("-m", "fvm.torch", "-c", code).stdout == "True False\n"


def test_a_report_does_not_start_cuda(torch, driver):
    """The script forks and uses the GPU in the child, and then hides every GPU. The stand-in ignores that."""
    code = """
import ctypes, os, torch
not_initialized = 3
assert ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == not_initialized
if not os.fork():
    os.write(1, b"%r " % torch.tensor(2.5).cuda().item())
    os._exit(0)
os.wait()
os.environ["CUDA_VISIBLE_DEVICES"] = ""
print(torch.cuda.is_available())
"""
    run = python("-m", "fvm.torch", "--report", "-c", code)
    assert run.stdout == f"2.5 {driver.is_standin}\n", run.stderr


def test_fvm_swap_leaves_every_read_to_pytorch(torch):
    code = "import fvm, torch; x = torch.tensor(2.5).cuda(); print(x.item(), x.tolist(), sum(fvm.counters().values()))"
    run = python("-m", "fvm.torch", "--report", "-c", code, FVM_SWAP="off")
    assert run.stdout == "2.5 2.5 0\n", run.stderr


def test_the_rank_that_lightning_starts_is_installed(torch, tmp_path, site_python):
    if python("-c", "import importlib.metadata as m; m.version('lightning')").returncode:
        pytest.skip("needs Lightning")
    assert launch(LIGHTNING, tmp_path, site_python) == ["rank 0 read 1.0 by 1", "rank 1 read 1.0 by 1"]


def test_ipython_loads_the_extension(torch):
    pytest.importorskip("IPython")
    cell = "%load_ext fvm.torch\nimport fvm, torch\nprint(fvm.torch.installed())"
    run = python("-m", "IPython", "--quick", "--HistoryManager.enabled=False", "-c", cell)
    assert run.stdout.endswith("True\n"), run.stderr
