"""What the tests of fvm.torch share."""

import contextlib

import abi

import fvm


@contextlib.contextmanager
def installed():
    fvm.torch.install()
    try:
        yield
    finally:
        fvm.torch.uninstall()


def without_a_compiler(folder):
    """The environment of a process that has no adapter."""
    return {"CXX": "absent-compiler", "XDG_CACHE_HOME": folder / "empty-cache"}


def reads_in(function, *arguments):
    before = abi.device_reads()
    function(*arguments)
    return abi.device_reads() - before


def ways_to_read(torch):
    return {
        "item": lambda tensor: tensor.item(),
        "bool": bool,
        "int": int,
        "float": float,
        "complex": complex,
        "as an argument": lambda tensor: torch.full((), tensor, dtype=torch.complex128),
        "the operator itself": torch.ops.aten._local_scalar_dense,
    }
