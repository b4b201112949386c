"""Fixtures for the tests here and in pytorch/. Each skips the test if what it stands for is absent."""

import ctypes
import os
import signal
import site
import subprocess
import sys
import venv
from pathlib import Path

import fakes
import pytest
from driver import Driver

import fvm


def python(*arguments, executable=sys.executable, stdin="", cwd=None, **environment):
    """Runs Python. A variable that is None is unset."""
    environment = {name: value for name, value in (os.environ | environment).items() if value is not None}
    return subprocess.run(
        [executable, *arguments], input=stdin, capture_output=True, text=True, env=environment, cwd=cwd, check=False
    )


def with_driver(code, **environment):
    """Runs code in a new process that has `sys`, `fvm` and `driver`, and can import the modules beside this one."""
    prelude = f"import sys; sys.path.append({str(Path(__file__).parent)!r})\n"
    return python("-c", prelude + "import driver, fvm; driver = driver.Driver()\n" + code, **environment)


def with_fakes(code, **environment):
    """The same, with the fakes in the real modules' place."""
    return with_driver("import fakes; sys.modules.update(fakes.MODULES)\n" + code, **environment)


# For with_driver, once `read` and `address` are defined. It prints whether any read used a kernel, at three stages.
READS_BEHIND_WORK = """
def uses_a_kernel():
    before = fvm.counters()["reads_by_kernel"]
    for value in range(30):
        driver.store(0, address, value, after=0.002)
        assert read() == value
    return fvm.counters()["reads_by_kernel"] > before

print(uses_a_kernel(), fvm.prepare(0) or uses_a_kernel(), fvm.prepare(0, kernel_reads=True) or uses_a_kernel())
"""


@pytest.fixture(scope="session")
def site_python(tmp_path_factory):
    """A Python that has fvm in its site-packages, and so reads the .pth file. It also finds all that this one does."""
    home = tmp_path_factory.mktemp("venv")
    venv.create(home, symlinks=True)
    (packages,) = home.glob("lib/python*/site-packages")
    for name in ("fvm", "_fvm_hooks.py", "_fvm_startup.py", "fvm_torch.pth", "fvm_torch.start"):
        (packages / name).symlink_to(fvm.prefix.parent / name)
    (packages / "others.pth").write_text("\n".join(site.getsitepackages()))
    return home / "bin/python"


@pytest.fixture(scope="session")
def driver():
    try:
        return Driver()
    except OSError as error:
        pytest.skip(f"no GPU, and no stand-in driver on LD_LIBRARY_PATH: {error}")


@pytest.fixture(scope="session")
def gpu(driver):
    """The driver, if it is a real one."""
    if driver.is_standin:
        pytest.skip("needs a real GPU")
    return driver


@pytest.fixture(scope="session")
def torch(driver):
    """Real PyTorch: on a GPU, or without kernels on the stand-in, with the mock runtime of swap."""
    if driver.is_standin and not hasattr(ctypes.CDLL(None), "mock_kernel_printf"):
        pytest.skip("needs a real GPU, or python/tests/pytorch/run")
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return module


@pytest.fixture
def number(torch):
    """A CUDA tensor that holds 1."""
    tensor = torch.ones((), dtype=torch.int32).cuda()
    torch.cuda.synchronize()
    return tensor


@pytest.fixture(scope="session")
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.fixture(scope="session")
def jax(gpu):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip("jax")
    if module.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    return module


@pytest.fixture(scope="session")
def numba_cuda(gpu):
    return pytest.importorskip("numba.cuda")


@pytest.fixture
def fake_frameworks(driver, monkeypatch):
    """Puts the fakes in the real modules' place, with a current stream that nothing else is ordered with."""
    for name, module in fakes.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setitem(fakes.streams, 0, driver.stream())


@pytest.fixture(params=[fakes.Torch, fakes.Cupy, fakes.Jax], ids=["torch", "cupy", "jax"])
def fake(request, driver, fake_frameworks):
    """Makes an array, of each fake framework in turn."""
    return lambda value, **options: request.param(driver, value, **options)


@pytest.fixture(
    params=[
        fvm.item,
        lambda array: fvm.items([array])[0],
        lambda array: fvm.item_async(array).result(),
        lambda array: fvm.lazy_item(array).item(),
    ],
    ids=["item", "items", "item_async", "lazy_item"],
)
def read(request):
    """Each way to read one value, in turn."""
    return request.param


@pytest.fixture
def signal_soon():
    """Arranges for a handler to run once the test is stuck in a call. The default is Ctrl-C's."""
    previous = signal.getsignal(signal.SIGALRM)

    def arrange(handler=signal.default_int_handler):
        # A plain timer would go off before the wait if the thread were held up, as by the garbage collector.
        def look(_, frame):
            places.append((frame.f_code, frame.f_lasti))
            if places[-1] == places[-2]:
                signal.signal(signal.SIGALRM, handler)
            signal.setitimer(signal.ITIMER_REAL, 0.005)

        places = [None]
        signal.signal(signal.SIGALRM, look)
        signal.setitimer(signal.ITIMER_REAL, 0.005)

    yield arrange
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous)
